# Three servers on a PostgreSQL, whose URL is `url` in the Secret `muster-database`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
patches:
  - target: {kind: StatefulSet, name: muster}
    patch: |-
      - {op: add, path: /spec/replicas, value: 3}
      - {op: remove, path: /spec/volumeClaimTemplates}
      - {op: add, path: /spec/template/spec/volumes/-, value: {name: data, emptyDir: {}}}
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: MUSTER_DATABASE, valueFrom: {secretKeyRef: {name: muster-database, key: url}}}
      - op: add
        path: /spec/template/spec/topologySpreadConstraints
        value:
          - maxSkew: 1
            topologyKey: kubernetes.io/hostname
            whenUnsatisfiable: ScheduleAnyway
            labelSelector: {matchLabels: {app.kubernetes.io/name: muster}}
