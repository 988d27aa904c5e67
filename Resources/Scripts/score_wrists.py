"""Score a table of wrists in Slicer, and save a scene for each, ready to be checked and corrected.

    Slicer --no-main-window --python-script score_wrists.py COHORT.csv OUT [ATLAS]

The table has the columns id, t1 and post, and optionally side.
"""

import sys
from pathlib import Path

import slicer

from arthroquant.errors import InputError
from arthroquant.imaging.io import load_scan
from arthroquant.scene import packages
from arthroquant.scene.volumes import add_volume
from arthroquant.study.cohort import read_cohort
from arthroquant.study.tables import Row, write_table
from WristBMEModule import WristBMEModuleLogic


def main(cohort: str, out: str, atlas: str | None = None) -> None:
    packages.require()
    from arthroquant.study.store import case_folder  # It needs one of those packages.

    cases, folder, logic = read_cohort(cohort, ["t1", "post"]), Path(out), WristBMEModuleLogic()
    folder.mkdir(parents=True)  # It must be new: scenes in it may have been corrected.
    rows: list[Row] = []
    for case in cases:
        slicer.mrmlScene.Clear(0)
        try:
            t1, post = (add_volume(load_scan(case.images[name]), f"{case.id} {name}") for name in ("t1", "post"))
            result = logic.score(t1, post, atlas=atlas, side=case.side)
        except InputError as error:
            rows.append({"id": case.id, "reason": str(error)})
        else:
            rows += [{"id": case.id, **row} for row in result.rows()]
            scene = folder / f"{case_folder(folder, case.id).name}.mrb"
            if not slicer.mrmlScene.WriteToMRB(str(scene)):
                raise OSError(f"Cannot write {scene}.")
        write_table(rows, folder / "scores.csv")


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Exception as error:  # Slicer would otherwise stay open, with no window to close.
        print(f"score_wrists: {error}", file=sys.stderr)
        sys.exit(1)
    sys.exit(0)
