"""The validator: a node that examines other nodes' answers, and signs what it finds."""

from frlm_validator.agent import validator_agent

__all__ = ["validator_agent"]
