from tightfit.distributed.fitting import fit as fit
from tightfit.distributed.fitting import verify as verify
from tightfit.distributed.lazy import predict as predict
from tightfit.distributed.lazy import transform as transform
