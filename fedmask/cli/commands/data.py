"""`fedmask data get` and `fedmask data check`."""

from pathlib import Path
from typing import Annotated

import typer

from fedmask.cli.options import ClassMapOption, DatasetArgument, JsonOption, create_app
from fedmask.cli.output import print_report, report_issues

app = create_app("data", "Download a public dataset, or check your own.")


@app.command("get")
def download_data(
    name: Annotated[str, typer.Argument(help="The dataset: md3.")],
    output_directory: Annotated[
        Path | None,
        typer.Option("--out", metavar="DIR", help="The output directory; by default, NAME."),
    ] = None,
    mirror_url: Annotated[
        str | None,
        typer.Option("--mirror", metavar="URL", help="A mirror of the source's data directory."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Download a public dataset into train and val, and verify each file."""
    from fedmask.data.download import download_dataset

    report = download_dataset(name, output_directory or Path(name), mirror_url)
    print_report(report, as_json=as_json)


@app.command("check")
def check_data(
    root: DatasetArgument, class_map_arguments: ClassMapOption = None, as_json: JsonOption = False
) -> None:
    """Count the faces, and list every problem with its file."""
    from fedmask.data.class_mapping import parse_class_map
    from fedmask.data.validation import validate_dataset

    class_map = parse_class_map(class_map_arguments or [])
    with report_issues() as issues:
        result = validate_dataset(root, issues, class_map)
        report = {
            "pictures": result.image_count,
            "formats": result.format_counts,
            "faces": result.face_counts,
            # The text form has only a count, because the messages are already on standard error.
            "problems": result.problems if as_json else len(result.problems),
        }
        print_report(report, as_json=as_json)
