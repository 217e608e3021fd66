"""What the attacker may do. This is the only package that branches on the norm."""

from rhobust.threat.region import Region
from rhobust.threat.spec import Threat, default_threat

__all__ = ["Region", "Threat", "default_threat"]
