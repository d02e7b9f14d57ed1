"""Write the sample files that the current format version lacks. Existing ones stay as they are.

Run `python -m tests.storage.write_formats` from the root of the repository.
"""

import json
from pathlib import Path

from tests.storage.samples import SAMPLES, certificate_of, outputs
from tightfit import save
from tightfit.storage.archive import FORMAT_VERSION

FOLDER = Path(__file__).with_name("formats")


def write_sample(name, folder):
    path = folder / f"v{FORMAT_VERSION}-{name}.tightfit"
    if not path.exists():
        model, rows = SAMPLES[name]()
        certificate = certificate_of(model)
        record = {"rows": rows, "outputs": outputs(model, rows), "certificate": certificate}
        path.with_suffix(".json").write_text(json.dumps(record) + "\n")
        save(model, path)
    return path


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name in SAMPLES:
        print(write_sample(name, FOLDER))
