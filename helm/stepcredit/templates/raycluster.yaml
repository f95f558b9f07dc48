{{- $name := include "stepcredit.name" . -}}
{{- $secret := include "stepcredit.secret" . -}}
{{- $head := .Values.ray.head -}}
{{- $headParams := merge (deepCopy $head.startParams) (dict "port" "6379" "num-cpus" "0" "num-gpus" "0" "include-dashboard" "false") -}}
{{- /* The autoscaler owns each group's size, so an upgrade keeps the one that it finds. */ -}}
{{- $sizes := dict -}}
{{- if .Release.IsUpgrade }}
{{- range dig "spec" "workerGroupSpecs" list (lookup "ray.io/v1" "RayCluster" .Release.Namespace $name) }}
{{- $_ := set $sizes .groupName .replicas }}
{{- end }}
{{- end -}}
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  {{- include "stepcredit.metadata" (list .) | nindent 2 }}
spec:
  rayVersion: {{ quote .Values.ray.version }}
  # Without this, KubeRay leaves the pods on their old image after an upgrade.
  upgradeStrategy: {type: Recreate}
  authOptions: {mode: token, secretName: {{ quote $secret }}}
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: {{ int .Values.ray.idleSeconds }}
    imagePullPolicy: {{ .Values.image.pullPolicy }}
    securityContext:
      {{- toYaml .Values.securityContext | nindent 6 }}
    volumeMounts:
      {{- include "stepcredit.scratchMounts" . | nindent 6 }}
  headGroupSpec:
    rayStartParams:
      {{- toYaml $headParams | nindent 6 }}
    template:
      metadata:
        {{- include "stepcredit.podMetadata" (list . "head" .Values.auth.token) | nindent 8 }}
      spec:
        {{- include "stepcredit.podSpec" (list . $head) | nindent 8 }}
        automountServiceAccountToken: true  # For the autoscaler.
        # Ray knows its driver, the scheduler, by a process id.
        shareProcessNamespace: true
        initContainers:
          # KubeRay never restarts this pod's containers, but Kubernetes restarts a sidecar.
          # It has no startup probe, since Ray would wait for that, and it waits for Ray.
          - name: scheduler
            restartPolicy: Always
            {{- include "stepcredit.container" (list . "") | nindent 12 }}
            command: [stepcredit, scheduler]
            env:
              - {name: STEPCREDIT_RAY_ADDRESS, value: "127.0.0.1:{{ $headParams.port }}"}
              {{- include "stepcredit.capacityEnv" . | nindent 14 }}
              - {name: RAY_AUTH_MODE, value: token}
              {{- include "stepcredit.secretEnv" (list "RAY_AUTH_TOKEN" $secret "auth_token") | nindent 14 }}
              {{- include "stepcredit.serviceEnv" (list . .Values.scheduler.port) | nindent 14 }}
            ports:
              - {name: scheduler, containerPort: {{ .Values.scheduler.port }}}
            readinessProbe:
              httpGet: {path: /readyz, port: {{ .Values.scheduler.port }}}
              timeoutSeconds: 5
            livenessProbe:
              httpGet: {path: /healthz, port: {{ .Values.scheduler.port }}}
              initialDelaySeconds: 60
              timeoutSeconds: 5
              failureThreshold: 6
            resources:
              {{- toYaml .Values.scheduler.resources | nindent 14 }}
            volumeMounts:
              {{- include "stepcredit.rayMounts" . | nindent 14 }}
        containers:
          - name: ray-head
            {{- include "stepcredit.container" (list . "") | nindent 12 }}
            # KubeRay appends `ray start`. Without this file, Ray asks the cloud's metadata service.
            args: ["echo {} > ~/ray_bootstrap_config.yaml"]
            env:
              {{- include "stepcredit.commonEnv" . | nindent 14 }}
            ports:
              - {name: gcs-server, containerPort: {{ $headParams.port }}}
            {{- include "stepcredit.rayProbes" $headParams.port | nindent 12 }}
            resources:
              {{- toYaml $head.resources | nindent 14 }}
            volumeMounts:
              {{- include "stepcredit.rayMounts" . | nindent 14 }}
        volumes:
          {{- include "stepcredit.rayVolumes" . | nindent 10 }}
  workerGroupSpecs:
    {{- range $groupName, $group := .Values.workers }}
    {{- $least := int $group.minReplicas }}
    {{- if gt $least (int $group.maxReplicas) }}
    {{- fail (printf "workers.%s: minReplicas is larger than maxReplicas." $groupName) }}
    {{- end }}
    {{- if $group.maxReplicas }}
    {{- $own := dict "num-cpus" (toString $group.cpus) "num-gpus" (toString (int $group.gpus)) }}
    {{- $params := merge $own ($group.startParams | default dict) (dict "node-manager-port" "6380") }}
    {{- $resources := dict "cpu" $group.cpus "memory" $group.memory }}
    {{- with $group.gpus }}
    {{- $_ := set $resources ($group.gpuResource | default "nvidia.com/gpu") . }}
    {{- end }}
    - groupName: {{ quote $groupName }}
      replicas: {{ get $sizes $groupName | int | max $least | min $group.maxReplicas }}
      minReplicas: {{ $least }}
      maxReplicas: {{ $group.maxReplicas }}
      rayStartParams:
        {{- toYaml $params | nindent 8 }}
      template:
        metadata:
          {{- include "stepcredit.podMetadata" (list $ "worker" $.Values.hub.token) | nindent 10 }}
        spec:
          {{- include "stepcredit.podSpec" (list $ $group) | nindent 10 }}
          automountServiceAccountToken: false
          containers:
            - name: ray-worker
              {{- include "stepcredit.container" (list $ "") | nindent 14 }}
              env:
                {{- include "stepcredit.workerEnv" $ | nindent 16 }}
              {{- include "stepcredit.rayProbes" (get $params "node-manager-port") | nindent 14 }}
              resources:
                requests:
                  {{- toYaml $resources | nindent 18 }}
                limits:
                  {{- omit $resources "cpu" | toYaml | nindent 18 }}
              volumeMounts:
                {{- include "stepcredit.rayMounts" $ | nindent 16 }}
                - {name: cache, mountPath: /cache}
          volumes:
            {{- include "stepcredit.rayVolumes" $ | nindent 12 }}
            - name: cache
              {{- if $.Values.modelCache.enabled }}
              persistentVolumeClaim:
                claimName: {{ $.Values.modelCache.volume.existingClaim | default (printf "%s-cache" $name) | quote }}
              {{- else }}
              emptyDir: {}
              {{- end }}
    {{- end }}
    {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "stepcredit.metadata" (list . "scheduler") | nindent 2 }}
spec:
  # Its metrics matter most when it is not ready.
  publishNotReadyAddresses: true
  selector:
    {{- include "stepcredit.selector" (list . "head") | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.scheduler.port }}, targetPort: {{ .Values.scheduler.port }}}
