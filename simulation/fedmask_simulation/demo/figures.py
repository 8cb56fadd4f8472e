"""The demo's plot and its annotated image."""

import cv2
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from fedmask.common.arrays import FloatArray, ImageArray
from fedmask.data.face_crops import FaceCrops
from fedmask.vision.detections import Detections
from fedmask.vision.drawing import draw_detections
from fedmask.vision.images import resize_image
from fedmask_server.federation.round_record import format_accuracy
from fedmask_simulation.demo.measurement import DemoMeasurements, Estimate

_ROW_COUNT = 4
_COLUMN_COUNT = 5
_CELL_SIZE = 120
_CELL_XYXY = np.array([10, 22, 110, 114], np.float32)  # It leaves room for a caption above it.
_PANEL_GAP = 24
_LINE_HEIGHT = 32
_ERROR_BAR_HEIGHT = 18
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_WHITE = (255, 255, 255)
_BLACK = (0, 0, 0)


def plot_demo_accuracy(measurements: DemoMeasurements) -> Figure:
    """Plot the published model's accuracy by round, in infrared and in daylight."""
    figure = Figure(figsize=(7, 4.4), dpi=110, layout="constrained")
    axes = figure.subplots()
    histories = {"Infrared": measurements.infrared, "Daylight": measurements.daylight}
    for name, history in histories.items():
        rounds = range(len(history.by_round))
        values = [estimate.value for estimate in history.by_round]
        lows, highs = zip(*(estimate.interval for estimate in history.by_round), strict=True)
        label = f"{name}: {values[0]:.1%} before, {values[-1]:.1%} after"
        (line,) = axes.plot(rounds, values, marker=".", label=label)
        axes.fill_between(rounds, lows, highs, color=line.get_color(), alpha=0.12, linewidth=0)
    axes.set(
        title=f"{_format_title(measurements)}\n{measurements.format_privacy()}",
        xlabel="Round (0 is the starting model)",
        ylabel=f"Accuracy on {measurements.test_image_count} test images, with 95% CI",
    )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_locator(MaxNLocator(steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", frameon=False, ncols=len(histories))
    return figure


def draw_comparison(
    faces: FaceCrops, measurements: DemoMeasurements, *, before: FloatArray, after: FloatArray
) -> ImageArray:
    """Show the first infrared `faces` twice, with the labels of two models' (n, 3) logits."""
    estimates = measurements.infrared.by_round
    left = _draw_panel("Before", estimates[0], faces, before)
    right = _draw_panel("After", estimates[-1], faces, after)
    panels = np.hstack([left, _create_canvas(len(left), _PANEL_GAP), right])
    footer = f"{_format_title(measurements)}; {measurements.format_privacy()}"
    return np.vstack([panels, _draw_line(footer, panels.shape[1])])


def _format_title(measurements: DemoMeasurements) -> str:
    title = f"{len(measurements.epsilon_by_site)} infrared sites"
    return f"{title} (synthetic sample: no benchmark)" if measurements.is_sample else title


def _draw_panel(title: str, accuracy: Estimate, faces: FaceCrops, logits: FloatArray) -> ImageArray:
    grid = _create_canvas(_ROW_COUNT * _CELL_SIZE, _COLUMN_COUNT * _CELL_SIZE)
    cells = np.ndindex(_ROW_COUNT, _COLUMN_COUNT)
    for index, (row, column) in zip(range(len(faces)), cells, strict=False):
        top = row * _CELL_SIZE
        left = column * _CELL_SIZE
        cell = _draw_face(faces.crops[index], int(faces.label[index]), logits[index])
        grid[top : top + _CELL_SIZE, left : left + _CELL_SIZE] = cell
    heading = f"{title}: accuracy {format_accuracy(accuracy.value, accuracy.interval)}"
    return np.vstack([_draw_line(heading, grid.shape[1]), grid])


def _draw_face(crop: ImageArray, label: int, logits: FloatArray) -> ImageArray:
    """Draw the predicted class on `crop`, and mark it if it is not `label`."""
    cell = resize_image(crop, (_CELL_SIZE, _CELL_SIZE))
    probabilities = np.exp(logits - logits.max())
    probabilities /= probabilities.sum()
    detections = Detections.from_boxes(_CELL_XYXY[None], probabilities=probabilities[None])
    draw_detections(cell, detections)
    if detections.label[0] != label:
        left, _, right, bottom = _CELL_XYXY.astype(int).tolist()
        cv2.rectangle(cell, (left, bottom - _ERROR_BAR_HEIGHT), (right, bottom), _BLACK, cv2.FILLED)
        cv2.putText(cell, "wrong", (left + 26, bottom - 5), _FONT, 0.55, _WHITE, 1, cv2.LINE_AA)
    return cell


def _draw_line(text: str, width: int) -> ImageArray:
    canvas = _create_canvas(_LINE_HEIGHT, width)
    cv2.putText(canvas, text, (6, _LINE_HEIGHT - 10), _FONT, 0.6, _BLACK, 1, cv2.LINE_AA)
    return canvas


def _create_canvas(height: int, width: int) -> ImageArray:
    return np.full((height, width, 3), _WHITE, np.uint8)
