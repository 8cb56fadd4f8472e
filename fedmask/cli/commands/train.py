"""`fedmask train`."""

import typer

from fedmask.cli.datasets import load_training_images
from fedmask.cli.options import (
    ClassMapOption,
    ConfigDirOption,
    DataArguments,
    JsonOption,
    OutputDirectoryOption,
    parse_arguments,
    use_config_dir,
)
from fedmask.cli.output import print_report, report_issues


def train_model(
    context: typer.Context,
    arguments: DataArguments,
    output_directory: OutputDirectoryOption,
    class_map_arguments: ClassMapOption = None,
    config_directory: ConfigDirOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train a model on this machine.

    Settings include model (srnet20, drfl, drfl_paper), epochs, seed and device. An interrupted
    run resumes when you repeat its command.
    """
    from fedmask.config.loader import load_config
    from fedmask.training.config import TrainingJobConfig

    use_config_dir(context, config_directory)
    roots, overrides = parse_arguments(arguments)
    config = load_config(TrainingJobConfig, "train", overrides)
    with report_issues() as issues:
        images = load_training_images(roots, class_map_arguments, issues)
        # Importing torch takes seconds, so the settings and the data are validated first.
        from fedmask.training.jobs import MODEL_FILENAME, run_training_job

        result = run_training_job(images, output_directory, config, issues)
        report: dict[str, object] = {"epochs": result.epochs, "seconds": result.seconds}
        if result.holdout is not None:
            report["holdout"] = result.holdout
        report["model"] = str(output_directory / MODEL_FILENAME)
        print_report(report, as_json=as_json)
