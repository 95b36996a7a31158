"""Exports a language model, with its cache of keys and values, as a package for generate.cpp."""

import argparse
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "benchmarks"))
import language_models

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default=language_models.SMOLLM2)
    parser.add_argument("--weights", default="float32", choices=["float32", "bfloat16", "int8", "int4"])
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    language_models.write_package(options.folder, options.model, options.weights)
