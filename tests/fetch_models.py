"""Download the named models into the hub's cache, for tests that then run offline."""

import sys

from stepcredit.models.hub import model_folder

if __name__ == "__main__":
    for name in sys.argv[1:]:
        model_folder(name)
