"""The status as Prometheus gauges. No label or value identifies a patient or a resource."""

from collections.abc import Mapping

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from gastrorisk.domain.runs import RunMode
from gastrorisk.job.status import JobStatus
from gastrorisk.monitoring.health import HealthCheck
from gastrorisk.monitoring.review_fraction import RECENT_PERIOD

_NAMESPACE = "gastrorisk"


def format_prometheus_metrics(status: JobStatus) -> str:
    """Return the text exposition format."""
    registry = _GaugeRegistry()
    _add_health_gauges(registry, status)
    _add_assessment_gauges(registry, status)
    _add_source_gauges(registry, status)
    return generate_latest(registry).decode()


class _GaugeRegistry(CollectorRegistry):
    def add_gauge(self, name: str, description: str, value: float) -> None:
        Gauge(name, description, namespace=_NAMESPACE, registry=self).set(value)

    def add_labelled_gauge[K: str](
        self, name: str, description: str, label_name: str, values: Mapping[K, float]
    ) -> None:
        gauge = Gauge(name, description, [label_name], namespace=_NAMESPACE, registry=self)
        for label, value in values.items():
            gauge.labels(label).set(value)


def _add_health_gauges(registry: _GaugeRegistry, status: JobStatus) -> None:
    last_run = status.last_successful_run
    registry.add_gauge("healthy", "1 if no health check fails.", not status.failed_checks)
    registry.add_labelled_gauge(
        "check_failed",
        "1 if the health check fails.",
        "check",
        {check: check in status.failed_checks for check in HealthCheck},
    )
    registry.add_gauge("live", "1 if the next run writes.", status.next_run_mode is RunMode.LIVE)
    registry.add_gauge(
        "last_success_timestamp_seconds",
        "When the last successful run started; 0 if there is none.",
        last_run.start_time.timestamp() if last_run else 0,
    )


def _add_assessment_gauges(registry: _GaugeRegistry, status: JobStatus) -> None:
    registry.add_labelled_gauge(
        "assessments",
        "The size of each list of the status command.",
        "list",
        {name: listed.total_count for name, listed in status.assessment_lists.items()},
    )
    registry.add_labelled_gauge(
        "overdue_entries",
        "Worklist entries past their due date.",
        "priority",
        status.overdue_counts,
    )
    registry.add_labelled_gauge(
        "recent_assessments",
        f"Final exams or questionnaire sessions dated in the last {RECENT_PERIOD.days} days.",
        "model",
        {name: counts.total for name, counts in status.recent_counts.items()},
    )
    registry.add_labelled_gauge(
        "recent_not_scored",
        "Those of the recent assessments that need review.",
        "model",
        {name: counts.not_scored for name, counts in status.recent_counts.items()},
    )


def _add_source_gauges(registry: _GaugeRegistry, status: JobStatus) -> None:
    registry.add_gauge(
        "possible_exam_codes",
        "The number of unmapped codes that may be an exam.",
        len(status.possible_exam_codes),
    )
    registry.add_labelled_gauge(
        "resource_type_unread",
        "1 for each resource type that the last successful run could not read.",
        "resource_type",
        dict.fromkeys(status.unread_resource_types, 1),
    )
