from tightfit.distributed.functions import fit as fit
from tightfit.distributed.functions import predict as predict
from tightfit.distributed.functions import transform as transform
from tightfit.distributed.functions import verify as verify
