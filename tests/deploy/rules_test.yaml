# For `promtool test rules`. Each alert has a case that fires, and near misses that must not.
rule_files: [../../deploy/prometheus/rules.yaml]
evaluation_interval: 1m

tests:
  - name: a stall, also through a restart of the scheduler
    interval: 1m
    input_series:
      - {series: 'stepcredit_update{namespace="a", job_id="stuck", pod="old"}', values: 1+1x9 10x20 stale}
      - {series: 'stepcredit_update{namespace="a", job_id="stuck", pod="new"}', values: _x33 10x60}
      - {series: 'stepcredit_update{namespace="a", job_id="slow"}', values: 1x40 2x40 3x40}
      - {series: 'stepcredit_update{namespace="a", job_id="ended"}', values: 1+1x10 stale}
      - {series: 'stepcredit_update{namespace="b", job_id="unplaced"}', values: _x10 0x90}
      - {series: 'stepcredit_update{namespace="b", job_id="warming"}', values: 0x90}
      - {series: 'stepcredit_warm_start_batch{namespace="b", job_id="warming"}', values: 1+1x90}
    alert_rule_test:
      - {eval_time: 55m, alertname: StepcreditJobStalled}
      - eval_time: 80m
        alertname: StepcreditJobStalled
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, job_id: stuck}
            exp_annotations:
              summary: Job stuck has finished no update for about an hour.
              description: Read `stepcredit logs stuck`, and look for pending worker pods.
          - exp_labels: {severity: warning, namespace: b, job_id: unplaced}
            exp_annotations:
              summary: Job unplaced has finished no update for about an hour.
              description: Read `stepcredit logs unplaced`, and look for pending worker pods.

  - name: a lasting gap, but not rounding or one bad update
    interval: 1m
    input_series:
      - {series: 'stepcredit_logprob_gap{job_id="apart"}', values: 0.3x30}
      - {series: 'stepcredit_logprob_gap{job_id="rounding"}', values: 0.02x30}
      - {series: 'stepcredit_logprob_gap{job_id="once"}', values: 0.01x15 0.3x5 0.01x10}
    alert_rule_test:
      - eval_time: 20m
        alertname: StepcreditLogprobGap
        exp_alerts:
          - exp_labels: {severity: warning, job_id: apart}
            exp_annotations:
              summary: Sampler and learner of job apart disagree.
              description: >-
                With the same weights, their log-probabilities differ by 0.3 on average. That is
                more than rounding, so the gradient is biased.

  - name: idle step credit, except for a method that has none
    interval: 1m
    input_series:
      - {series: 'stepcredit_step_credit_share{job_id="idle"}', values: 0x40}
      - {series: 'stepcredit_job_info{job_id="idle", method="gated-bepo"}', values: 1x40}
      - {series: 'stepcredit_step_credit_share{job_id="working"}', values: 0.4x40}
      - {series: 'stepcredit_job_info{job_id="working", method="gated-bepo"}', values: 1x40}
      - {series: 'stepcredit_step_credit_share{job_id="baseline"}', values: 0x40}
      - {series: 'stepcredit_job_info{job_id="baseline", method="grpo"}', values: 1x40}
    alert_rule_test:
      - {eval_time: 20m, alertname: StepcreditStepCreditIdle}
      - eval_time: 35m
        alertname: StepcreditStepCreditIdle
        exp_alerts:
          - exp_labels: {severity: warning, job_id: idle}
            exp_annotations:
              summary: Next to no step of job idle gets step credit.
              description: >-
                It trains on outcomes alone. Often a timestamp or counter keeps equal states apart,
                which `stepcredit diagnose` finds in its rollouts.

  - name: three crashes, but not two, or those of long ago
    interval: 1m
    input_series:
      - {series: 'stepcredit_crashes_total{role="learner"}', values: 0x70 1x5 2x5 3x90}
      - {series: 'stepcredit_crashes_total{role="storage"}', values: 0x70 1x5 2x100}
      - {series: 'stepcredit_crashes_total{role="trainer"}', values: 40x170}
    alert_rule_test:
      - eval_time: 90m
        alertname: StepcreditCrashing
        exp_alerts:
          - exp_labels: {severity: warning, role: learner}
            exp_annotations:
              summary: Jobs have restarted three times in an hour, for the role learner.
              description: A job fails after three crashes with no new checkpoint. Its log has the cause.
      - {eval_time: 160m, alertname: StepcreditCrashing}

  - name: a queue that nothing serves, but not one that waits its turn
    interval: 1m
    input_series:
      - {series: 'stepcredit_jobs{namespace="stuck", state="queued"}', values: 2x30}
      - {series: 'stepcredit_jobs{namespace="stuck", state="running"}', values: 0x30}
      - {series: 'stepcredit_jobs{namespace="busy", state="queued"}', values: 2x30}
      - {series: 'stepcredit_jobs{namespace="busy", state="running"}', values: 1x30}
      - {series: 'stepcredit_jobs{namespace="idle", state="queued"}', values: 0x30}
      - {series: 'stepcredit_jobs{namespace="idle", state="running"}', values: 0x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: StepcreditQueueStuck
        exp_alerts:
          - exp_labels: {severity: warning, namespace: stuck}
            exp_annotations:
              summary: Jobs are queued, and none is running.
              description: Read the scheduler's log.

  - name: a scheduler that is gone, but not one that restarts
    interval: 1m
    input_series:
      - {series: 'stepcredit_jobs{state="queued"}', values: 0x5 stale _x4 0x10 stale}
    alert_rule_test:
      - {eval_time: 10m, alertname: StepcreditSchedulerDown}
      - eval_time: 35m
        alertname: StepcreditSchedulerDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No scheduler reports any jobs.
              description: The scheduler, Ray's head or Redis is down, or Prometheus cannot scrape it.

  - name: the server's errors over all replicas, but not the callers' mistakes
    interval: 1m
    input_series:
      - {series: 'stepcredit_http_requests_total{namespace="a", pod="1", route="/v1/jobs", status="200"}', values: 0+80x30}
      - {series: 'stepcredit_http_requests_total{namespace="a", pod="2", route="/v1/jobs", status="503"}', values: 0+20x30}
      - {series: 'stepcredit_http_requests_total{namespace="a", pod="1", route="/healthz", status="200"}', values: 0+900x30}
      - {series: 'stepcredit_http_requests_total{namespace="b", route="/v1/jobs", status="422"}', values: 0+99x30}
      - {series: 'stepcredit_http_requests_total{namespace="b", route="/v1/jobs", status="500"}', values: 0+1x30}
    alert_rule_test:
      - eval_time: 25m
        alertname: StepcreditApiErrors
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a}
            exp_annotations:
              summary: The API fails more than one request in twenty.
              description: Read the API's log. Status 503 means that Redis is out of reach.
