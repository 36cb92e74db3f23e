"""E2B's desktop SDK, on the host's own Xfce."""

from e2b_door import variables
from servers import run_node_tests


def test_screenshots_the_mouse_and_the_keyboard(server):
    run_node_tests("e2b-desktop", variables(server))
