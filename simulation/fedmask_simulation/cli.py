"""The commands `fedmask simulate` and `fedmask demo`."""

from pathlib import Path
from typing import Annotated

import typer

from fedmask.cli.datasets import load_images, load_training_images
from fedmask.cli.options import (
    ClassMapOption,
    ConfigDirOption,
    DataArguments,
    JsonOption,
    OutputDirectoryOption,
    create_app,
    parse_arguments,
    use_config_dir,
)
from fedmask.cli.output import print_report, report_issues
from fedmask.common.errors import ConfigError

simulate_app = create_app("simulate")
demo_app = create_app("demo")


@simulate_app.command("simulate")
def run_simulate_command(
    context: typer.Context,
    arguments: DataArguments,
    output_directory: OutputDirectoryOption,
    validation_root: Annotated[
        Path | None,
        typer.Option("--val", metavar="DATA", help="Images to evaluate on after each round."),
    ] = None,
    class_map_arguments: ClassMapOption = None,
    config_dir: ConfigDirOption = None,
    _multirun: Annotated[
        bool, typer.Option("--multirun", "-m", help="Implied by any sweep, as in seed=0,1,2.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Simulate a federation, a sweep of them, or an experiment.

    Settings include experiment, clients, rounds, epochs, seed, model, strategy, split and engine.
    `experiment=deployment` measures the deployed defaults, and has settings of its own.
    An interrupted command resumes when you repeat it.
    """
    from fedmask_simulation.deployment.config import is_deployment_experiment, plan_deployment
    from fedmask_simulation.experiments.sweeps import Sweep, plan_sweep

    use_config_dir(context, config_dir)
    roots, overrides = parse_arguments(arguments)
    is_deployment = is_deployment_experiment(overrides)
    plan = plan_deployment(overrides) if is_deployment else plan_sweep(overrides)
    with report_issues() as issues:
        images = load_training_images(roots, class_map_arguments, issues)
        validation_images = []
        if validation_root:
            validation_images = load_images(validation_root, class_map_arguments, issues)
        # Imported last, so that invalid settings and data are reported before torch loads.
        result: object
        if isinstance(plan, Sweep):
            from fedmask_simulation.job import run_simulation_job

            outcome = run_simulation_job(plan, images, validation_images, output_directory, issues)
            result = outcome.summarize()
        else:
            from fedmask_simulation.deployment.job import run_deployment_job

            result = run_deployment_job(plan, images, validation_images, output_directory, issues)
        print_report(result, as_json=as_json)


@demo_app.command("demo")
def run_demo_command(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[DATA] [KEY=VALUE]...", help="Labeled images, then settings."),
    ] = None,
    output_directory: OutputDirectoryOption = Path("fedmask-demo"),
    class_map_arguments: ClassMapOption = None,
) -> None:
    """Run a real server and three infrared sites on this machine.

    It prints the accuracy before and after, and the privacy budget spent. Without DATA, it
    generates a sample. Settings include rounds, clients, privacy.epsilon and privacy.mode.
    """
    from fedmask_simulation.demo.config import load_demo_config

    roots, overrides = parse_arguments(arguments or [], required=None)
    if len(roots) > 1:
        raise ConfigError(
            f"{roots[1]}: the demo takes one DATA directory", "write settings as key=value"
        )
    config = load_demo_config(overrides)
    with report_issues() as issues:
        images = load_training_images(roots, class_map_arguments, issues)
        from fedmask_simulation.demo.runner import run_demo  # It loads torch.

        print(run_demo(images, output_directory, config, issues).format_summary())
