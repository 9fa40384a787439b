"""Times detection against the fastest COCO evaluators, and on ten times the data.

python benchmarks/detection.py [peers] [comparison] [scale]

ultrafast-pycocotools has no build for Python 3.15, so PEER_PYTHON names a Python that has it and hotcoco.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import DATA, check_agreement, print_ratios, python, race

HERE = Path(__file__).parent
PEERS = ("hotcoco", "ultrafast_pycocotools")
TOLERANCE = 1e-9


def data_set(images: int, *options: str) -> Path:
    """Written by another process, and only once."""
    folder = DATA / "-".join(["detection", str(images), *(o.strip("-") for o in options if o != "--json")])
    if not (folder / "truth.parquet").exists():
        subprocess.run(python(HERE / "detection_data.py", folder, images, *options), check=True)
    return folder


def contender(name: str, truth: Path, detections: Path, *output: str) -> list[str]:
    command = python(HERE / "detection_contenders.py", name, truth, detections, *output)
    return command if name.startswith("evalcore") else [os.environ["PEER_PYTHON"], *command[1:]]


def from_parquet(folder: Path, *output: str) -> list[str]:
    return contender("evalcore", folder / "truth.parquet", folder / "detections", *output)


def against_peers() -> None:
    folder = data_set(50_000, "--json")
    as_json = (folder / "truth.json", folder / "detections.json")
    ours = {
        "evalcore, Parquet": from_parquet(folder),
        "evalcore, Parquet, with `error_causes`": contender(
            "evalcore_causes", folder / "truth.parquet", folder / "detections"
        ),
        "evalcore, shuffled Parquet": from_parquet(data_set(50_000, "--shuffled")),
        "evalcore, COCO JSON": contender("evalcore", *as_json),
    }
    timings = race(ours | {f"{peer}, COCO JSON": contender(peer, *as_json) for peer in PEERS}, rounds=7)
    peers = [timings[f"{peer}, COCO JSON"] for peer in PEERS]
    for peer in peers:  # shuffling changes the order of tied scores, and so the answer
        check_agreement(timings["evalcore, Parquet"].answer, peer.answer, TOLERANCE)
        check_agreement(timings["evalcore, COCO JSON"].answer, peer.answer, TOLERANCE)
    fastest = list(map(min, *(peer.seconds for peer in peers), strict=True))
    print_ratios(timings, fastest, "time over the faster peer's")


def comparison() -> None:
    """The second model is the first with other scores, so that each has a file of its own."""
    folder = data_set(5_000, "--json", "--rescored")
    files = folder / "truth.json", folder / "detections.json", str(folder / "rescored.json")
    timings = race({name: contender(f"{name}_comparison", *files) for name in ("evalcore", "hotcoco")})
    ours, peer = timings.values()
    check_agreement(ours.answer, {"difference": peer.answer["difference"]}, TOLERANCE)
    print_ratios(timings, peer.seconds, "time over hotcoco's")
    print(f"Intervals: {ours.answer} and {peer.answer}")


def at_scale() -> None:
    with tempfile.TemporaryDirectory() as output:
        commands = {
            "5 million": from_parquet(data_set(50_000, "--json")),
            "50 million": from_parquet(data_set(500_000)),
            "50 million, published with plots": from_parquet(data_set(500_000), output),
            "50 million, shuffled, all of one class": from_parquet(data_set(500_000, "--shuffled", "--classes", "1")),
        }
        timings = race(commands, rounds=3)
    print_ratios(timings, timings["5 million"].seconds, "time over that of 5 million")


if __name__ == "__main__":
    benchmarks = {"peers": against_peers, "comparison": comparison, "scale": at_scale}
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name]()
