"""Publishing results to ROS 2. Only the `ros2` extra installs its libraries."""

from typing import TYPE_CHECKING

from ....drivers.live.ros2 import check_ros2_extra
from ...cameras.manager import CameraManager
from ...settings import Ros2Settings

if TYPE_CHECKING:
    from .publisher import Ros2Publisher


def create_ros2_publisher(settings: Ros2Settings, cameras: CameraManager) -> "Ros2Publisher":
    """Return the output, which joins the DDS domain only once it is entered."""
    check_ros2_extra()
    from .publisher import Ros2Publisher

    return Ros2Publisher(settings, cameras)
