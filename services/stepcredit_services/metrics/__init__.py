"""Metrics for Prometheus. The scheduler alone exports those of jobs, so that none counts twice."""

from stepcredit_services.metrics.http import HttpMetrics
from stepcredit_services.metrics.jobs import JobMetrics

__all__ = ["HttpMetrics", "JobMetrics"]
