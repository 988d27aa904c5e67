"""Build the archive for "Install from file" in Slicer's Extensions Manager. It needs no Slicer build."""

import argparse
import json
import re
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
NAME = "ArthroQuant"
SLICER_VERSIONS = ("5.12", "5.13")


def installed_files() -> dict[str, Path]:
    """By their path in Slicer's folder of scripted modules. CMakeLists.txt takes the same files."""
    found = {}
    for folder, base in (("arthroquant", ""), ("KneeOAModule", "KneeOAModule"), ("WristBMEModule", "WristBMEModule")):
        for path in sorted(filter(Path.is_file, (ROOT / folder).rglob("*"))):
            name = path.relative_to(ROOT / base).as_posix()
            if not re.search(r"(^|/)(\.|__pycache__/|CMakeLists\.txt$)", name):
                found[name] = path
    return found


def description() -> str:
    """The .s4ext file, from the fields that the Extensions Index reads."""
    cmake = dict(re.findall(r'set\(EXTENSION_(\w+) "(.*)"\)', (ROOT / "CMakeLists.txt").read_text("utf-8")))
    entry = json.loads((ROOT / f"{NAME}.json").read_text("utf-8"))
    fields = {key.lower(): value for key, value in cmake.items()} | {
        "screenshots": cmake["SCREENSHOTURLS"],
        "category": entry["category"],
        "scm": entry["scm_type"],
        "scmurl": entry["scm_url"],
        "scmrevision": entry["scm_revision"],
        "status": "Development",
        "enabled": 1,
    }
    return "".join(f"{key} {value}\n" for key, value in fields.items())


def write_archive(out: Path, macos_revision: int | None = None) -> None:
    top = NAME if macos_revision is None else f"{NAME}/Slicer.app/Contents/Extensions-{macos_revision}/{NAME}"
    out.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for version in SLICER_VERSIONS:
            archive.writestr(f"{top}/share/Slicer-{version}/{NAME}.s4ext", description())
            archive.write(ROOT / "LICENSE.txt", f"{top}/share/Slicer-{version}/LICENSE.txt")
            for name, path in installed_files().items():
                archive.write(path, f"{top}/lib/Slicer-{version}/qt-scripted-modules/{name}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", required=True, type=Path, metavar="FILE.zip")
    parser.add_argument(
        "--macos-revision", type=int, metavar="N", help="for macOS: what slicer.app.revision prints in that Slicer"
    )
    options = parser.parse_args()
    if options.out.suffix != ".zip":
        parser.error(f"the archive's name must end in .zip; found {options.out.name}")
    write_archive(options.out, options.macos_revision)
    print(f"Wrote {options.out}")
