from types import SimpleNamespace

# Only numMacs decides anything in ExecuTorch's support checks; 8 is the RT700's.
_RT700 = SimpleNamespace(
    name="imxrt700", subsystem=False, hwVersion=2, numUnits=1, numPipes=4, numMacs=8
)


def getNeutronTargets():
    return [_RT700]


def isNeutronTarget(name):
    return name == _RT700.name
