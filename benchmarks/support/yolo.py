"""The baseline detector: any YOLOv8 network in an ONNX file, on one thread."""

import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from threading import Barrier

import cv2
import numpy as np

from gradeline_stages.core.result import Defect, Point, Result
from gradeline_stages.evaluation.detection import MIN_SCORED_CONFIDENCE
from gradeline_stages.models.onnx_runtime import open_session
from gradeline_stages.wood.classification import MIN_REPORTED_PROBABILITY

NETWORK_STRIDE_PX = 32
PADDING_LEVEL = 114  # as in YOLOv8's training
DEFAULT_THRESHOLD = 0.25  # YOLOv8's own
NMS_IOU = 0.5

Network = Callable[[np.ndarray], np.ndarray]


def uses_openvino() -> bool:
    """Return whether OpenVINO is installed without the package that sends usage statistics."""
    return bool(find_spec("openvino")) and not find_spec("openvino_telemetry")


def get_baseline_title() -> str:
    """Return a name for the baseline that includes its runtime."""
    return f"YOLOv8 on {'OpenVINO' if uses_openvino() else 'ONNX Runtime'}"


class YoloDetector:
    """Runs the network in `model_path` on images at their own size."""

    def __init__(self, model_path: Path) -> None:
        self._model_path = model_path
        self._networks: dict[tuple[int, ...], Network] = {}

    def detect(self, image: np.ndarray, min_confidence: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the detections in the BGR `image`, after class-agnostic non-maximum suppression.

        Returns
        -------
        boxes : (N, 4) ndarray
            Left, top, width and height in pixels, in descending confidence.
        scores : (N, classes) ndarray
            The probability of each class. The largest of a row exceeds `min_confidence`.
        """
        bottom, right = (-length % NETWORK_STRIDE_PX for length in image.shape[:2])
        padded = cv2.copyMakeBorder(
            image, 0, bottom, 0, right, cv2.BORDER_CONSTANT, value=[PADDING_LEVEL] * 3
        )
        tensor = cv2.dnn.blobFromImage(padded, scalefactor=1 / 255, swapRB=True)
        if tensor.shape not in self._networks:
            self._networks[tensor.shape] = self._compile_network(tensor.shape)
        (output,) = self._networks[tensor.shape](tensor)  # (4 + classes, anchors)
        confidences = output[4:].max(0)
        is_candidate = confidences > min_confidence
        boxes, scores = np.hsplit(output[:, is_candidate].T, [4])
        boxes[:, :2] -= boxes[:, 2:] / 2
        indices = cv2.dnn.NMSBoxes(
            boxes.tolist(), confidences[is_candidate].tolist(), min_confidence, NMS_IOU
        )
        return boxes[list(indices)], scores[list(indices)]

    def create_result(self, path: Path, classes: list[str], mm_per_px: Point) -> Result:
        """Return an ungraded result for the image at `path`; output i is `classes[i]`."""
        image = cv2.imread(str(path))
        boxes, scores = self.detect(image, MIN_SCORED_CONFIDENCE)
        if scores.shape[1] > len(classes):
            raise SystemExit(
                f"--yolo: {self._model_path} has {scores.shape[1]} classes, "
                f"and the data set has {len(classes)}"
            )
        defects = []
        for box, class_scores in zip(boxes, scores, strict=True):
            x_mm, y_mm = ((box[:2] + box[2:] / 2) * mm_per_px).tolist()
            across_mm, along_mm = (box[2:] * mm_per_px).tolist()
            label = classes[class_scores.argmax()]
            confidence = float(class_scores.max())
            defect = Defect(label, confidence, tuple(box.tolist()), x_mm, y_mm, across_mm, along_mm)
            defect.probabilities = {
                name: score
                for name, score in zip(classes, class_scores.tolist(), strict=False)
                if score >= MIN_REPORTED_PROBABILITY
            }
            defects.append(defect)
        result = Result(
            source=str(path),
            piece_id=path.stem,
            width_mm=image.shape[1] * mm_per_px[0],
            length_mm=image.shape[0] * mm_per_px[1],
            defects=defects,
            threshold=DEFAULT_THRESHOLD,
        )
        result.filter_defects(DEFAULT_THRESHOLD)
        return result

    def _compile_network(self, input_shape: tuple[int, ...]) -> Network:
        if not uses_openvino():
            session = open_session(self._model_path.read_bytes())
            input_name = session.get_inputs()[0].name
            return lambda tensor: session.run(None, {input_name: tensor})[0]
        core = import_module("openvino").Core()
        model = core.read_model(self._model_path)
        model.reshape(list(input_shape))  # OpenVINO is fastest with a static shape
        # With pinning, every process would choose the same core.
        settings = {"INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False}
        compiled = core.compile_model(model, "CPU", settings)
        return lambda tensor: compiled(tensor)[0]


def measure_yolo_rate(model_path: Path, images: Path, process_count: int) -> float:
    """Return the images per second from file to boxes, without start-up, in parallel processes."""
    paths = sorted(images.iterdir())
    shards = [paths[index::process_count] for index in range(process_count)]
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(process_count, context) as pool:
        barrier = manager.Barrier(process_count)
        time_shard = partial(_time_detection, model_path, barrier)
        return len(paths) / max(pool.map(time_shard, shards))


def _time_detection(model_path: Path, barrier: Barrier, paths: list[Path]) -> float:
    cv2.setNumThreads(1)
    detector = YoloDetector(model_path)
    try:
        images_by_shape = {image.shape: image for image in map(cv2.imread, map(str, paths))}
        for image in images_by_shape.values():  # compiles and warms up each input size
            detector.detect(image, DEFAULT_THRESHOLD)
    finally:
        barrier.wait()
    start_time = time.perf_counter()
    for path in paths:
        detector.detect(cv2.imread(str(path)), DEFAULT_THRESHOLD)
    return time.perf_counter() - start_time
