"""Every number on which the verification of a pose depends."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Thresholds:
    """Distances are in voxels, so one set serves every scale. They were tuned together, on the benchmark."""

    # Correspondences
    search_distance: float = 4.0
    """A point with nothing of the other surface this near is outside the overlap, and is no evidence either way."""
    match_distance: float = 1.25
    coplanar: float = 0.4
    """The most that a match's two point-to-plane distances may add up to."""
    parallel: float = 0.85
    """The least cosine between a match's normals."""
    fewest_matches: int = 10

    # Free-space violations
    sideways: float = 0.9
    """A point is over a surface if it is at most this far from its partner along that surface."""
    violation_height: float = 1.0
    """One that is over a surface by more than this lies where the other scanner saw empty space."""
    touching: float = 0.8
    best_odds: float = 60.0
    """The cap on matches for each violation."""

    # Degeneracy
    normal_noise: float = 0.06
    """The squared sine that a normal may be off by, and that therefore resists no motion."""
    clean_fit: tuple[float, float, float] = (0.9, 0.9, 0.25)
    """A fit is clean if, matches this flat are this share of the common surface, and this much of the source."""
    clean_noise: tuple[float, float, float] = (0.6, 0.014, 0.004)
    """The slope, offset and floor of a clean fit's noise, by 1 - flatness. A perfect plane's flatness is about 0.97."""
    outlying: float = 6.0
    """Matches this many times further out than the median one lose their leverage on a turn."""
    constraints: tuple[float, float, float] = (0.3, 3.0, 20.0)
    """The least constraint that fixes a pose; a slight one, below which more consistency is needed; and a firm one."""
    accidental_constraint: float = 1e-3
    """What each match may lend by accident, where two scans coincide down to their scan lines."""
    degenerate: tuple[float, float] = (20.0, 0.05)
    """The odds and the overlap above which an untrusted pose is said to fit, but to slide."""

    # Consistency
    clutter: tuple[float, float, float] = (0.7, 0.5, 2.5)
    """Below this flatness a point is clutter. It coincides within this distance, and counts within this."""
    clutter_prior: tuple[int, int] = (4, 10)
    """So many of so many points are taken to coincide, which is neutral."""
    clutter_limits: tuple[float, float] = (0.25, 1.25)
    """The least and the greatest factor that clutter contributes."""
    above_chance: float = 0.3
    """The share of points beside the other cloud that match is about 0.15 in noise, and over 0.4 in most true pairs."""
    exponents: tuple[float, ...] = (1, 0.8, 1, 0.15, 4)
    """Of the odds, the worst motion's agreement, clutter, the constraint, and the share of matches over chance."""
    floor: float = 0.01
    """Keeps logarithms finite."""

    # Decisions
    plausible: float = 0.3
    """The consistency that earns a pose a closer look."""
    believable: tuple[float, float, float] = (1.2, 0.6, 3.0)
    """The consistency that a pose must exceed, its rise with the logarithm of a slight constraint, and how steeply
    confidence follows. That of a wrong pose in a street or a room seldom passes 1."""
    whole: float = 0.85
    """Clouds that match in this share of all their points share an outline, and so are no mere corner."""
    score_weights: tuple[float, float] = (0.5, 2.0)
    """Beside consistency: that of the constraint's logarithm, and the penalty for a corner."""
    rival: tuple[float, float] = (0.2, 0.5)
    """A rival is at most this much less consistent than the best pose, and has this share of its constraint."""
    sliding_rival: tuple[float, float] = (0.75, 0.6)
    """Where the best pose is not firm, these shares of its odds and of its overlap are enough."""


THRESHOLDS = Thresholds()
