# The Namespace `muster` is not here, since deleting it would take every volume's claim with it.
apiVersion: v1
kind: ServiceAccount
metadata: {name: muster, namespace: muster}
---
# Clusters' Namespaces do not exist yet, so these rights are for all. The policy below narrows the writes.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: muster}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, create, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims, services], verbs: [get, list, create, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [patch]}
  - {apiGroups: [""], resources: [secrets], verbs: [create, update, delete]}
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [create]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: muster}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: muster}
subjects: [{kind: ServiceAccount, name: muster, namespace: muster}]
---
# For copying pull secrets to clusters' Namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: muster, namespace: muster}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: muster, namespace: muster}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: muster}
subjects: [{kind: ServiceAccount, name: muster, namespace: muster}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: muster}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: ["*"], apiVersions: ["*"], resources: ["*"], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
    # kustomize does not rewrite this. Under another Namespace or name, the policy would hold for nobody.
    - name: by-muster
      expression: request.userInfo.username == 'system:serviceaccount:muster:muster'
  validations:
    - message: Muster may change only its own Namespaces and PersistentVolumes
      expression: >-
        request.resource.resource in ['namespaces', 'persistentvolumes']
        ? request.name.startsWith('muster-')
        : request.namespace == 'muster' || request.namespace.startsWith('muster-')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: muster}
spec:
  policyName: muster
  validationActions: [Deny]
