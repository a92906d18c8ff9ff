"""ROS messages as frames, shared by the bag reader and the ROS 2 source. Needs `rosbags`."""
