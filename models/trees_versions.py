"""Writes trees/versions.tar.xz: small models from each minor version of XGBoost and LightGBM.

Each version is installed from PyPI into a folder of its own, and runs trees_xgboost.py or
trees_lightgbm.py. That takes 5 GB of disk, Linux on x86-64, and the programs python3.10 and
python3.12, with pip, on the PATH.
"""

import argparse
import os
import subprocess
import tarfile
import tempfile
from pathlib import Path

MODELS = Path(__file__).parent

# For each Python: packages of the libraries' age, and the last release of each minor version.
ENVIRONMENTS = {
    "python3.10": (
        "numpy==1.21.6 scipy==1.7.3 pandas==1.3.5 scikit-learn==1.0.2",
        {
            "xgboost": "1.0.2 1.1.1 1.2.1 1.3.3 1.4.2 1.5.2 1.6.2",
            "lightgbm": "2.1.2 2.2.3 2.3.1 3.0.0 3.1.1 3.2.1 3.3.5",
        },
    ),
    "python3.12": (
        "numpy==1.26.4 scipy==1.13.1 pandas==2.2.3 scikit-learn==1.5.2 pyarrow==17.0.0 narwhals",
        {
            "xgboost": "1.7.6 2.0.3",
            "xgboost-cpu": "2.1.4 3.0.5 3.1.3 3.2.0 3.3.0 3.4.1",
            "lightgbm": "4.0.0 4.1.0 4.2.0 4.3.0 4.4.0 4.5.0 4.6.0 4.7.0",
        },
    ),
}


def install(python: str, folder: Path, *arguments: str) -> Path:
    if not folder.exists():
        pip = [python, "-m", "pip", "install", "--quiet", "--only-binary", ":all:"]
        subprocess.run([*pip, "--target", str(folder), *arguments], check=True)
    return folder


def pack(folder: Path) -> None:
    """Leaves out times and owners, so that the same models give the same archive."""
    with tarfile.open(MODELS / "trees" / "versions.tar.xz", "w:xz") as archive:
        for file in sorted(path for path in folder.rglob("*") if path.is_file()):
            entry = tarfile.TarInfo(file.relative_to(folder).as_posix())
            entry.size = file.stat().st_size
            with file.open("rb") as content:
                archive.addfile(entry, content)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packages", type=Path, help="where to install, and to look first")
    packages = parser.parse_args().packages.absolute()
    with tempfile.TemporaryDirectory() as output:
        for python, (requirements, releases) in ENVIRONMENTS.items():
            base = install(python, packages / python, *requirements.split())
            for package, versions in releases.items():
                library = package.removesuffix("-cpu")
                for version in versions.split():
                    print(library, version, flush=True)
                    own = packages / f"{library}-{version}"
                    install(python, own, "--no-deps", f"{package}=={version}")
                    script = [python, "-W", "ignore", str(MODELS / f"trees_{library}.py"), output]
                    environment = os.environ | {"PYTHONPATH": f"{own}{os.pathsep}{base}"}
                    subprocess.run(script, env=environment, check=True)
        pack(Path(output))


if __name__ == "__main__":
    main()
