"""The clouds in ROS 1 and ROS 2 bags and in MCAP files, through the optional rosbags."""
