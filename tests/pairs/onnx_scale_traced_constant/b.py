import io
import warnings

import numpy as np
import onnxruntime
import torch
import torch.nn as nn
import torch.nn.functional as F

warnings.filterwarnings("ignore")


class Deployable(nn.Module):
    def __init__(self, side=32):
        super().__init__()
        self.side = side
        self.backbone = nn.Sequential(
            nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(), nn.Conv2d(8, 16, 3, 2, 1), nn.ReLU(), nn.Flatten()
        )
        self.regressor = nn.Linear(1024, 4)

    def rescale(self, boxes, pixels):
        sx, sy = float(pixels.shape[3]) / self.side, float(pixels.shape[2]) / self.side
        x0, y0, x1, y1 = boxes.unbind(1)
        return torch.stack((x0 * sx, y0 * sy, x1 * sx, y1 * sy), dim=1)

    def forward(self, pixels):
        small = F.interpolate(pixels, size=(self.side, self.side), mode="bilinear")
        boxes = self.side * self.regressor(self.backbone(small)).sigmoid()
        return self.rescale(boxes, pixels)


def to_session(module):
    buffer = io.BytesIO()
    axes = {"pixels": {2: "height", 3: "width"}}
    torch.onnx.export(
        module, (torch.zeros(1, 3, 48, 48),), buffer, input_names=["pixels"], dynamic_axes=axes, dynamo=False
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(buffer.getvalue(), options, providers=["CPUExecutionProvider"])


def preprocess(array):
    scaled = array.astype(np.float32).transpose(2, 0, 1) / 255.0
    return ((scaled - 0.5) * 4.0)[np.newaxis]


if __name__ == "__main__":
    torch.manual_seed(11)
    session = to_session(Deployable().eval())
    gen = np.random.default_rng(11)
    for size in [(48, 48), (40, 72), (64, 56)]:
        photo = gen.integers(0, 256, (*size, 3), dtype=np.uint8)
        (boxes,) = session.run(None, {"pixels": preprocess(photo)})
        print(size, "box", np.round(boxes[0], 3))
