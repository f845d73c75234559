from mars.arrays import Floats

OPERATIONS: tuple[str, ...]

class Program:
    n_params: int
    linear: list[bool]
    def __init__(self, code: list[float], n_params: int, project: bool = True) -> None: ...
    def evaluate(self, matrix: Floats, params: Floats) -> Floats: ...
    def linearise(self, matrix: Floats, params: Floats) -> tuple[Floats, Floats]: ...
    def fit(
        self,
        matrix: Floats,
        y: Floats,
        root_weights: Floats,
        params: Floats,
        iterations: int,
        tolerance: float,
        gram: Floats | None = None,
    ) -> float: ...
    def has_pole(self, matrix: Floats, params: Floats) -> bool: ...
