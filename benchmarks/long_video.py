"""Throughput and memory of `fedmask detect` over time, on a clip that is looped for an hour.

python -m benchmarks.long_video VIDEO OUT [KEY=VALUE]...
"""

import math
import time
from pathlib import Path
from typing import Annotated

import av
import psutil
import typer

from benchmarks.reporting import get_rss_mib
from fedmask_simulation.demo.processes import run_child

_REPORT_INTERVAL_SECONDS = 20


def write_looped_video(source_path: Path, output_path: Path, min_seconds: float) -> int:
    """Repeat a video's packets for at least `min_seconds`, and return the number of frames."""
    with av.open(source_path) as source, av.open(output_path, "w") as output:
        source_stream = source.streams.video[0]
        duration = source_stream.duration
        assert duration
        assert source_stream.time_base
        output_stream = output.add_stream_from_template(source_stream)
        loop_count = math.ceil(min_seconds / (duration * source_stream.time_base))
        frame_count = 0
        for loop_index in range(loop_count):
            source.seek(0)
            for packet in source.demux(source_stream):
                if packet.pts is None or packet.dts is None:
                    continue
                packet.pts += loop_index * duration
                packet.dts += loop_index * duration
                packet.stream = output_stream
                output.mux(packet)
                frame_count += 1
        return frame_count


def main(
    video: Path,
    output_directory: Path,
    overrides: Annotated[list[str] | None, typer.Argument()] = None,
    minutes: float = 60,
) -> None:
    """Run `fedmask detect` on VIDEO in a loop, and print its progress every 20 seconds."""
    output_directory.mkdir(parents=True)
    looped_path = output_directory / "long.mp4"
    log_path = output_directory / "detect.log"
    detections_path = output_directory / "detections" / "detections.jsonl"
    frame_count = write_looped_video(video, looped_path, 60 * minutes)

    arguments = ["detect", looped_path, "--out", detections_path.parent, *(overrides or [])]
    start_time = time.monotonic()
    with run_child(log_path, *arguments) as child:
        process = psutil.Process(child.pid)
        while True:
            _, running = psutil.wait_procs([process], _REPORT_INTERVAL_SECONDS)
            elapsed = time.monotonic() - start_time
            processed_count = detections_path.read_bytes().count(b"\n")
            memory = f"{get_rss_mib(process)} MiB" if running else "exited"
            progress = f"{processed_count:,} of {frame_count:,} frames"
            print(f"{elapsed:.0f} s: {progress}, {memory}", flush=True)
            if not running:
                break
    assert processed_count == frame_count, f"see {log_path}"


if __name__ == "__main__":
    typer.run(main)
