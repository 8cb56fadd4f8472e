"""`fedmask evaluate`."""

from fedmask.cli.detectors import create_detector
from fedmask.cli.options import (
    ClassMapOption,
    DatasetArgument,
    JsonOption,
    ModelOption,
    OverridesArgument,
)
from fedmask.cli.output import print_report, report_issues


def evaluate_models(
    root: DatasetArgument,
    overrides: OverridesArgument = None,
    model_paths: ModelOption = None,
    class_map_arguments: ClassMapOption = None,
    as_json: JsonOption = False,
) -> None:
    """Evaluate the models on labeled images.

    Settings: side, min_score, threads, device.
    """
    from fedmask.data.class_mapping import parse_class_map
    from fedmask.evaluation.evaluator import EVALUATION_MIN_SCORE, evaluate_detector

    detector = create_detector(model_paths, overrides, default_min_score=EVALUATION_MIN_SCORE)
    class_map = parse_class_map(class_map_arguments or [])
    with report_issues() as issues:
        print_report(evaluate_detector(detector, root, issues, class_map), as_json=as_json)
