"""`fedmask search`."""

from fedmask.cli.datasets import load_training_images
from fedmask.cli.options import (
    ClassMapOption,
    DataArguments,
    JsonOption,
    OutputDirectoryOption,
    parse_arguments,
)
from fedmask.cli.output import print_report, report_issues


def search_architecture(
    arguments: DataArguments,
    output_directory: OutputDirectoryOption,
    class_map_arguments: ClassMapOption = None,
    as_json: JsonOption = False,
) -> None:
    """Search for SRNet20's architecture.

    By default this is the paper's search for kernel sizes, with the settings epochs,
    latency_weight, seed and device. space=full also searches dilations, widths and the input size
    within latency_budget, and compares the result with the plain layout and with random search.
    """
    from fedmask.config.loader import load_config
    from fedmask.search.config import SEARCH_FILENAME, SearchJobConfig, format_model_overrides

    roots, overrides = parse_arguments(arguments)
    config = load_config(SearchJobConfig, "search", overrides)
    with report_issues() as issues:
        images = load_training_images(roots, class_map_arguments, issues)
        # Importing torch takes seconds, so the settings and the data are validated first.
        report: dict[str, object]
        if config.space == "kernels":
            from fedmask.search.kernel_job import run_kernel_search

            kernels = run_kernel_search(images, output_directory, config, issues).kernels
            report = {"kernels": kernels, "setting": format_model_overrides({"kernels": kernels})}
        else:
            from fedmask.common.schema import to_dict
            from fedmask.search.full_job import run_full_search

            result = run_full_search(images, output_directory, config, issues)
            report = {
                "kernels": result.kernels,
                "setting": format_model_overrides(to_dict(result.architecture)),
                "comparison": result.comparison,
                "verdict": result.verdict,
            }
        print_report(report | {"record": str(output_directory / SEARCH_FILENAME)}, as_json=as_json)
