import cv2
import numpy as np
import pytest

from jaxppo.evaluation.video import VideoWriter


@pytest.mark.parametrize("name", ["a.mp4", "-b c.WEBM"])
@pytest.mark.parametrize(("size", "shape"), [((23, 37), (160, 258)), ((161, 301), (160, 300))])
def test_a_video_keeps_its_colours_and_its_pace(tmp_path, name, size, shape):
    video = VideoWriter(tmp_path / name, lambda: np.full((*size, 3), (200, 100, 20), np.uint8), 60)
    for _ in range(60):
        video.add_frame()
    video.finish()
    reader = cv2.VideoCapture(str(tmp_path / name))
    assert reader.get(cv2.CAP_PROP_FPS) == pytest.approx(30, abs=0.5)
    frames = [x for found, x in (reader.read() for _ in range(61)) if found]
    assert np.shape(frames) == (30, *shape, 3)
    np.testing.assert_allclose(np.mean(frames, (0, 1, 2))[::-1], (200, 100, 20), atol=4)
