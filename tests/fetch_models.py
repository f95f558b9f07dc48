"""Download the named models into the hub's cache, for tests that then run offline.

transformers asks for each file by name, so this also works on a mirror that cannot list a model.
"""

import sys

from transformers import AutoModel, AutoProcessor

if __name__ == "__main__":
    for name in sys.argv[1:]:
        AutoModel.from_pretrained(name)
        AutoProcessor.from_pretrained(name)
