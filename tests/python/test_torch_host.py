import pytest
from support import ROOT, run


@pytest.mark.long
@pytest.mark.parametrize("environment", ["torch", "peers"])
def test_one_build_serves_each_pytorch(environment):
    python = ROOT / ".dev" / environment / "bin/python"
    if environment == "peers" and not python.exists():
        pytest.skip("./dev bench installs the newest PyTorch")
    run(python, "-m", "pytest", ROOT / "tests/pytorch", cwd=ROOT)
