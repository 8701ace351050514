"""KISS-Matcher with small_gicp, and Open3D, as their documentation uses them, at the 0.5 m voxels that suit streets.

Each takes (N, 3) source and target points, and returns a pose and whether the method vouches for it.
Usage: python benchmarks/registration_peers.py [--tiny] checks those that are installed on one level pair.
"""

import argparse
import importlib.util

import numpy as np
from registration_pairs import street_pairs

VOXEL = 0.5


def kiss_matcher(source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, bool]:
    import kiss_matcher as kiss
    import small_gicp

    # `estimate` is these two steps, but its binding converts clouds a row at a time, which would count against it.
    matcher = kiss.KISSMatcher(kiss.KISSMatcherConfig(VOXEL))
    solution = matcher.solve(*(np.reshape(rows, (-1, 3)).T for rows in matcher.match(source.T, target.T)))
    rough = np.eye(4)
    rough[:3, :3], rough[:3, 3] = solution.rotation, solution.translation
    refined = small_gicp.align(target, source, rough, downsampling_resolution=VOXEL, num_threads=1)
    return refined.T_target_source, bool(solution.valid)


def open3d(source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, bool]:
    import open3d as o3d

    steps, within = o3d.pipelines.registration, o3d.geometry.KDTreeSearchParamHybrid
    o3d.utility.random.seed(0)
    clouds = [
        o3d.geometry.PointCloud(o3d.utility.Vector3dVector(xyz)).voxel_down_sample(VOXEL) for xyz in (source, target)
    ]
    for cloud in clouds:
        cloud.estimate_normals(within(2 * VOXEL, 30))
    features = [steps.compute_fpfh_feature(cloud, within(5 * VOXEL, 100)) for cloud in clouds]
    checks = [
        steps.CorrespondenceCheckerBasedOnEdgeLength(0.9),
        steps.CorrespondenceCheckerBasedOnDistance(1.5 * VOXEL),
    ]
    rough = steps.registration_ransac_based_on_feature_matching(
        *clouds,
        *features,
        mutual_filter=True,
        max_correspondence_distance=1.5 * VOXEL,
        checkers=checks,
        criteria=steps.RANSACConvergenceCriteria(100_000, 0.999),
    )
    refined = steps.registration_icp(*clouds, VOXEL, rough.transformation, steps.TransformationEstimationPointToPlane())
    return np.array(refined.transformation), False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="a simulated street")
    pair = next(street_pairs("level", 1, tiny=parser.parse_args().tiny))
    assert not pair.solved_by(np.eye(4))
    for method, packages in ((kiss_matcher, ("kiss_matcher", "small_gicp")), (open3d, ("open3d",))):
        if not all(map(importlib.util.find_spec, packages)):
            print(f"{method.__name__}: not installed")
            continue
        pose, _ = method(pair.source, pair.target)
        print("{}: off by {:.2f} degrees and {:.2f} m".format(method.__name__, *pair.errors(pose)))
        assert pair.solved_by(pose)


if __name__ == "__main__":
    main()
