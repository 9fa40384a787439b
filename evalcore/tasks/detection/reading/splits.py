"""The truth of one `split` of a data set, from Ultralytics' data.yaml or from Pascal VOC's lists of images."""

from pathlib import Path

from evalcore.errors import EvalcoreError
from evalcore.spec import DetectionSpec
from evalcore.tasks.detection.reading.folders import read_text
from evalcore.tasks.detection.reading.names import YAML_SUFFIXES, read_yaml


def with_split_resolved(spec: DetectionSpec) -> DetectionSpec:
    """The spec that names the split's files itself."""
    place = Path(first) if isinstance(first := spec.truth.source[0], str) else Path()
    if place.suffix.lower() in YAML_SUFFIXES:
        return _from_data_yaml(spec, place)
    return _from_voc_list(spec, place) if "split" in spec.model_fields_set else spec


def _from_voc_list(spec: DetectionSpec, folder: Path) -> DetectionSpec:
    root = folder.parent if folder.name == "Annotations" else folder
    if not (listed := root / "ImageSets" / "Main" / f"{spec.split}.txt").is_file():
        raise EvalcoreError(
            f"`split` needs a data.yaml as the truth, or a Pascal VOC folder with ImageSets/Main/{listed.name}. "
            "Choose other images with `where`."
        )
    files = [str(root / "Annotations" / f"{image}.xml") for image in read_text(listed, spec.encoding).split()]
    if not files:
        raise EvalcoreError(f"{listed} lists no images. Choose another `split`.")
    return spec.model_copy(update={"truth": spec.truth.model_copy(update={"source": files, "format": "voc"})})


def _from_data_yaml(spec: DetectionSpec, file: Path) -> DetectionSpec:
    """It leads to the pictures and the labels, and names the classes."""
    document = read_yaml(file, spec.encoding)
    if "kpt_shape" in document:
        raise EvalcoreError(
            f"{file} describes keypoints, and evalcore evaluates only upright boxes. Export the boxes alone."
        )
    if not (entries := document.get(spec.split)) or isinstance(entries, dict):
        raise EvalcoreError(f"{file} has no split {spec.split!r}. Set `split` to one that it has, such as 'test'.")
    pictures, labels = list[Path](), list[Path]()
    for entry in entries if isinstance(entries, list) else [entries]:
        place = _located(file, str(document.get("path") or ""), str(entry).replace("\\", "/"))
        if place.suffix == ".txt":  # a list of pictures, of which those without objects need no label file
            lines = filter(None, map(str.strip, read_text(place, spec.encoding).splitlines()))
            pictures += (listed := [place.parent / line for line in lines])
            labels += filter(Path.exists, (_labels_of(path).with_suffix(".txt") for path in listed))
        else:
            pictures.append(place)
            labels.append(_labels_of(place))
    if not labels:
        raise EvalcoreError(f"No picture of the split {spec.split!r} in {file} has a label file. Check its paths.")
    truth = spec.truth.model_copy(update={"source": list(map(str, labels)), "format": "yolo", "names": file})
    images = spec.images or (list(map(str, pictures)) if all(map(Path.exists, pictures)) else None)
    return spec.model_copy(update={"truth": truth, "images": images})


def _located(file: Path, root: str, entry: str) -> Path:
    """`root` is often the data set's own name or another machine's folder, and Roboflow starts entries with ../"""
    roots = [file.parent / root, file.parent.parent / root, file.parent]
    candidates = [own / spelling for spelling in (entry, entry.removeprefix("../")) for own in roots]
    for place in candidates:
        if place.exists() or _labels_of(place).exists():
            return place
    raise EvalcoreError(
        f"{file} leads to {candidates[0]}, which is not there. Mend its `path`, or give the folder of labels."
    )


def _labels_of(pictures: Path) -> Path:
    """Where the last folder called images is called labels."""
    before, found, after = f"/{pictures.as_posix()}/".rpartition("/images/")
    return Path(f"{before}/labels/{after}"[1:]) if found else pictures
