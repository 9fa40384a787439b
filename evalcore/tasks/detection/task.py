"""The evaluation of object detectors, as the pipeline sees it. Only the ground truth is ever in memory whole."""

from evalcore.aggregate.task import History, Survey, TableParts, Workspace
from evalcore.aggregate.views import Views
from evalcore.paths import AnyPath
from evalcore.sources import DataFile
from evalcore.sources.snapshots import snapshots_of
from evalcore.spec import DetectionSpec
from evalcore.tasks.detection.aggregation import DetectionPartition, DetectorAggregation, ImageBuckets, TruthPartition
from evalcore.tasks.detection.computation import Computation
from evalcore.tasks.detection.reading.detections import make_reader, refuse_mismatched_sides
from evalcore.tasks.detection.reading.inputs import open_inputs
from evalcore.tasks.detection.reading.truth import read_truth


class Detection:
    def __init__(self, spec: DetectionSpec, workspace: Workspace) -> None:
        self._spec, scratch, sizes = spec, workspace.scratch, workspace.sizes
        truth_input, self._inputs = open_inputs(spec, sizes)
        self._truth = truth = read_truth(spec, truth_input, list(self._inputs.values()), sizes)
        self.source = ", ".join(map(str, self._inputs.values()))
        self.files_pruned = 0
        self.cache_key: str | None = None
        self.cache_files: list[AnyPath] = []
        self.aggregation = DetectorAggregation(ImageBuckets(len(truth.images.ids)), sizes.rows_per_batch)
        self.partitions: list[TruthPartition | DetectionPartition] = [
            TruthPartition(DataFile(str(truth_input), truth_input.format), scratch.put_frame(truth.slices.names))
        ]
        for model, found in self._inputs.items():
            reader = make_reader(found, truth, spec.confidence, scratch)
            self.partitions += (DetectionPartition(model, part, reader) for part in found.parts)

    def resume(self, resolution: str) -> None:
        """There is only one resolution."""

    def survey(self, views: Views, history: History) -> Survey:
        ranges, names = views.cells.notes("ranges"), views.cells.notes("image_names")
        for model, found in self._inputs.items():
            named = names.filter(model=model).select("name", "number").unique()
            refuse_mismatched_sides(found, ranges.filter(model=model)["reach"].to_numpy().max(), named, self._truth)
        sources = [self._truth.input, *self._inputs.values()]
        counts = {
            "files_read": sum(len(source.files) for source in sources),  # a partition may be many of YOLO's files
            "files_skipped": sum(source.files_skipped for source in sources),
            "snapshots": snapshots_of(
                file.in_table for source in sources for file in source.files if isinstance(file, DataFile)
            ),
        }
        return Survey(
            "detection",
            self._spec.model_names,
            int(views.rows[0]),
            self._truth.classes.names,
            facts=counts,
            has_tallies=False,
        )

    def compute(self, views: Views, workspace: Workspace, with_tallies: bool) -> TableParts:
        return Computation(self._spec, self._truth, self.aggregation.buckets, views, workspace).tables()
