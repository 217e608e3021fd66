"""What the attacker may do. This is the only package that branches on the norm."""

from rhobust.threat.region import Region
from rhobust.threat.spec import Threat, check_threat, default_threat, threat_or_default

__all__ = ["Region", "Threat", "check_threat", "default_threat", "threat_or_default"]
