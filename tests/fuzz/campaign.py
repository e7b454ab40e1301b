"""Fuzz one target under atheris: python -m tests.fuzz.campaign TARGET CORPUS_DIR [LIBFUZZER_FLAG...]"""

import sys
from pathlib import Path

import atheris


def main():
    with atheris.instrument_imports(include=["jaild", "tomllib", "dnslib", "pyte", "h11", "wsproto", "jwt"]):
        from tests.fuzz.targets import SEEDS, TARGETS
    target, corpus = TARGETS[sys.argv[1]], Path(sys.argv[2])
    corpus.mkdir(exist_ok=True)
    for number, seed in enumerate(SEEDS[target]):
        (corpus / f"seed{number}").write_bytes(seed)
    atheris.Setup([sys.argv[0], *sys.argv[2:]], atheris.instrument_func(target))
    atheris.Fuzz()


if __name__ == "__main__":
    main()
