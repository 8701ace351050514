"""A short simulated drive with a coarse scanner, and how to compare poses with it."""

import numpy as np
import torch

from voxloom.datasets.simulated.drive import Drive
from voxloom.datasets.simulated.lidar import Lidar
from voxloom.geometry.rigid import pose_errors

LAP = 80
DRIVE = Drive(lap=LAP, size=(44.0, 42.0), lidar=Lidar(beams=24, columns=400, max_range=40.0))


def true_poses(indices):
    return np.linalg.inv(DRIVE.pose(indices[0])) @ np.array([DRIVE.pose(index) for index in indices])


def assert_near(poses, truth, metres=0.1, degrees=0.3):
    angles, distances = pose_errors(torch.from_numpy(np.array(poses)), torch.from_numpy(np.array(truth)))
    assert distances.max() < metres and angles.rad2deg().max() < degrees, (distances.max(), angles.rad2deg().max())


def clouds(sweeps):
    return [sweep.scan.cloud for sweep in sweeps]
