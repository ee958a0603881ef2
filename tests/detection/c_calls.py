"""Calls the runtime's entries as a C program does, with guard bytes around every buffer that they write."""

import ctypes

import numpy as np

from haarvest.detection.arrays import describe_image
from haarvest.detection.runtime.model import create_flat_model, list_steps, pack_options
from haarvest.detection.runtime.structs import STEPS
from haarvest.entries import get_lane_count, load_entry
from haarvest.flat import IMAGE, KEYPOINTS, Target
from haarvest.scan.memory import copy_to_memory

GUARD_SIZE = 4099  # It leaves the workspace unaligned.


class Caller:
    def __init__(self, detector, target=None):
        arguments = detector.cascade, target or Target(get_lane_count()), detector.options
        self.model, names = copy_to_memory(create_flat_model(*arguments)), list_steps(*arguments)
        addresses = (ctypes.cast(load_entry(name), ctypes.c_void_p) if name in names else None for name in STEPS)
        self.steps = (ctypes.c_void_p * len(STEPS))(*addresses)
        self.options, self.angles = pack_options(detector.options), np.array(detector.options.rotations or (), float)
        self.options["angles"] = self.angles.ctypes.data
        self.row_size = KEYPOINTS + 2 * (detector.cascade.verifier.keypoint_count if detector.options.verify else 0)

    def get_workspace_size(self, width, height, channel_count):
        image = np.array((0, width, height, 0, channel_count, 0), IMAGE)
        return load_entry("get_workspace_size")(self.model.address, image.tobytes(), self.options.tobytes())

    def detect(self, pixels, /, workspace_size=None, capacity=10_000, fill=0xFF, **changes):
        """Return the status and the rows. `changes` replace fields of the image or the options."""
        description, pixels = describe_image(pixels)
        image, options = np.frombuffer(description, IMAGE).copy(), np.array(self.options)
        if workspace_size is None:
            workspace_size = self.get_workspace_size(*image[["width", "height", "channel_count"]].item())
        for name, value in changes.items():
            (image if name in IMAGE.names else options)[name] = value
        workspace = np.full(max(workspace_size, 0) + 2 * GUARD_SIZE, fill, np.uint8)
        rows = np.full((max(capacity, 0) + 1, self.row_size), -7, np.float32)
        memory = workspace.ctypes.data + GUARD_SIZE, workspace_size
        inputs = image.tobytes(), options.tobytes()
        status = load_entry("detect")(self.model.address, self.steps, *memory, *inputs, rows.ctypes.data, capacity)
        assert (workspace[:GUARD_SIZE] == fill).all() and (workspace[-GUARD_SIZE:] == fill).all()
        assert (rows[-1] == -7).all()
        return status, rows[: status if status >= 0 else -1]
