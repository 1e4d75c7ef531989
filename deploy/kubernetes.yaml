# Printed by `node-drainer manifest`. It needs Kubernetes 1.30 or later.
apiVersion: v1
kind: Namespace
metadata:
  name: node-drainer
  labels:
    app.kubernetes.io/version: 0.2.0
---
kind: ClusterRole
apiVersion: rbac.authorization.k8s.io/v1
metadata:
  name: node-drainer
rules:
- apiGroups:
  - ''
  resources:
  - nodes
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - ''
  resources:
  - nodes/status
  verbs:
  - patch
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - list
  - watch
  - delete
- apiGroups:
  - ''
  resources:
  - pods/eviction
  verbs:
  - create
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - list
  - watch
- apiGroups:
  - storage.k8s.io
  resources:
  - volumeattachments
  verbs:
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - persistentvolumeclaims
  verbs:
  - get
- apiGroups:
  - ''
  resources:
  - services
  verbs:
  - list
- apiGroups:
  - elbv2.k8s.aws
  resources:
  - targetgroupbindings
  verbs:
  - list
- apiGroups:
  - ''
  resources:
  - namespaces
  verbs:
  - get
- apiGroups:
  - apps
  resources:
  - deployments
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - apps
  resources:
  - replicasets
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - apps
  resources:
  - statefulsets
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - list
  - watch
- apiGroups:
  - apps
  resources:
  - daemonsets
  verbs:
  - list
- apiGroups:
  - apps
  resources:
  - controllerrevisions
  verbs:
  - list
- apiGroups:
  - node-drainer.io
  resources:
  - drainpolicies
  verbs:
  - list
  - watch
- apiGroups:
  - node-drainer.io
  resources:
  - nodecycles
  verbs:
  - get
  - list
  - patch
- apiGroups:
  - node-drainer.io
  resources:
  - nodecycles/status
  verbs:
  - patch
- apiGroups:
  - ''
  resources:
  - events
  verbs:
  - create
---
kind: ClusterRoleBinding
apiVersion: rbac.authorization.k8s.io/v1
metadata:
  name: node-drainer
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: node-drainer
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: node-drainer
---
kind: Role
apiVersion: rbac.authorization.k8s.io/v1
metadata:
  name: node-drainer
  namespace: node-drainer
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - create
  - delete
---
kind: RoleBinding
apiVersion: rbac.authorization.k8s.io/v1
metadata:
  name: node-drainer
  namespace: node-drainer
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: node-drainer
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: node-drainer
---
kind: ValidatingAdmissionPolicy
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: node-drainer-surge
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - ''
      apiVersions:
      - v1
      operations:
      - UPDATE
      resources:
      - pods
  matchConditions:
  - name: our-group
    expression: '"node-drainer" in request.userInfo.groups'
  variables:
  - name: oldLabels
    expression: oldObject.metadata.?labels.orValue({})
  - name: oldAnnotations
    expression: oldObject.metadata.?annotations.orValue({})
  - name: oldHash
    expression: variables.oldLabels[?"pod-template-hash"]
  - name: oldMark
    expression: variables.oldLabels[?"node-drainer.io/surged"]
  - name: newLabels
    expression: object.metadata.?labels.orValue({})
  - name: newAnnotations
    expression: object.metadata.?annotations.orValue({})
  - name: newHash
    expression: variables.newLabels[?"pod-template-hash"]
  - name: newMark
    expression: variables.newLabels[?"node-drainer.io/surged"]
  - name: takeOut
    expression: variables.oldHash.hasValue() && !variables.newHash.hasValue() && variables.newMark == variables.oldHash
  - name: giveBack
    expression: variables.oldMark.hasValue() && !variables.oldHash.hasValue() && variables.newHash == variables.oldMark &&
      variables.newMark == variables.oldMark
  - name: unmark
    expression: variables.oldMark.hasValue() && !variables.newMark.hasValue() && variables.oldHash.hasValue() && variables.newHash
      == variables.oldHash
  - name: repeat
    expression: variables.oldMark.hasValue() && variables.newLabels == variables.oldLabels
  validations:
  - expression: object.spec == oldObject.spec && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
      object.metadata.?finalizers == oldObject.metadata.?finalizers && object.metadata.?generateName == oldObject.metadata.?generateName
    message: the group node-drainer may not change a pod's spec, owners, finalizers or name
    reason: Forbidden
  - expression: variables.newLabels.all(key, key in ["pod-template-hash", "node-drainer.io/surged"] || variables.newLabels[?key]
      == variables.oldLabels[?key]) && variables.oldLabels.all(key, key in ["pod-template-hash", "node-drainer.io/surged"]
      || variables.oldLabels[?key] == variables.newLabels[?key])
    message: the group node-drainer may not change this label
    reason: Forbidden
  - expression: variables.newAnnotations.all(key, key in ["node-drainer.io/surged", "argocd.argoproj.io/sync-options", "argocd.argoproj.io/compare-options",
      "controller.kubernetes.io/pod-deletion-cost"] || variables.newAnnotations[?key] == variables.oldAnnotations[?key]) &&
      variables.oldAnnotations.all(key, key in ["node-drainer.io/surged", "argocd.argoproj.io/sync-options", "argocd.argoproj.io/compare-options",
      "controller.kubernetes.io/pod-deletion-cost"] || variables.oldAnnotations[?key] == variables.newAnnotations[?key])
    message: the group node-drainer may not change this annotation
    reason: Forbidden
  - expression: variables.takeOut || variables.giveBack || variables.unmark || variables.repeat
    message: the group node-drainer may only move pod-template-hash into the label node-drainer.io/surged and back
    reason: Forbidden
---
kind: ValidatingAdmissionPolicyBinding
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: node-drainer-surge
spec:
  policyName: node-drainer-surge
  validationActions:
  - Deny
---
kind: ClusterRole
apiVersion: rbac.authorization.k8s.io/v1
metadata:
  name: node-drainer-surge
rules:
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - patch
---
kind: ClusterRoleBinding
apiVersion: rbac.authorization.k8s.io/v1
metadata:
  name: node-drainer-surge
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: node-drainer-surge
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: node-drainer
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: drainpolicies.node-drainer.io
spec:
  group: node-drainer.io
  scope: Cluster
  names:
    kind: DrainPolicy
    plural: drainpolicies
    singular: drainpolicy
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {}
    additionalPrinterColumns:
    - name: Enabled
      type: boolean
      jsonPath: .spec.enabled
    - name: Priority
      type: integer
      jsonPath: .spec.priority
    - name: Timeout
      type: integer
      jsonPath: .spec.drain.timeoutSeconds
    - name: On timeout
      type: string
      jsonPath: .spec.drain.onTimeout
    - name: Paused
      type: boolean
      jsonPath: .spec.voluntary.paused
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: How node-drainer treats the nodes that this policy selects.
        properties:
          spec:
            description: How node-drainer treats the nodes that this policy selects.
            properties:
              enabled:
                default: true
                description: 'False: leave these nodes and their lifecycle hooks to another drainer.'
                type: boolean
              priority:
                default: 0
                description: Among matching policies the highest wins, then the first by name.
                type: integer
              nodeSelector:
                properties:
                  matchLabels:
                    additionalProperties:
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                      type: string
                    default: {}
                    description: Labels that must all be present, with these values.
                    maxProperties: 64
                    type: object
                    x-kubernetes-validations:
                    - message: a key is not one that a label can have
                      rule: self.all(key, key.matches('^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                  matchExpressions:
                    default: []
                    description: Requirements that must all hold.
                    items:
                      properties:
                        key:
                          description: The label's key.
                          pattern: ^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          description: How the label is compared.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          default: []
                          description: The values for In and NotIn.
                          items:
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values; Exists and DoesNotExist take none
                        rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                    maxItems: 64
                    type: array
                type: object
                description: The nodes that the policy is for. Empty matches all.
                default: {}
              events:
                properties:
                  autoScalingTermination:
                    enum:
                    - NoAction
                    - Cordon
                    - CordonAndDrain
                    type: string
                    default: CordonAndDrain
                    description: An Auto Scaling terminate lifecycle action.
                  spotInterruption:
                    enum:
                    - NoAction
                    - Cordon
                    - CordonAndDrain
                    type: string
                    default: CordonAndDrain
                    description: A Spot or Capacity Reservation interruption warning.
                  stateChange:
                    enum:
                    - NoAction
                    - Cordon
                    - CordonAndDrain
                    type: string
                    default: CordonAndDrain
                    description: The instance is stopping, stopped, shutting down or terminated.
                  scheduledChange:
                    enum:
                    - NoAction
                    - Cordon
                    - CordonAndDrain
                    type: string
                    default: CordonAndDrain
                    description: Maintenance announced by AWS Health.
                  rebalanceRecommendation:
                    enum:
                    - NoAction
                    - Cordon
                    - CordonAndDrain
                    type: string
                    default: NoAction
                    description: A Spot rebalance recommendation.
                type: object
                description: What to do for each kind of event.
                default: {}
              drain:
                properties:
                  timeoutSeconds:
                    default: 900
                    description: How long a drain waits for work, or stands still, before onTimeout or the alarm; a rebalance
                      gives up.
                    maximum: 31536000
                    minimum: 0
                    type: integer
                  onTimeout:
                    default: Auto
                    description: Auto deletes the refused pods that are replaceable, and holds for the protected ones and
                      for quorum.
                    enum:
                    - Auto
                    - Force
                    - Hold
                    - Abandon
                    type: string
                  lastCallSeconds:
                    default: 35
                    description: How long before a hard deadline forcing starts. Forced pods get 5 s less than this to exit.
                    maximum: 3600
                    minimum: 6
                    type: integer
                  gracePeriodSeconds:
                    default: -1
                    description: 'The most time that a pod gets to exit. -1: each pod''s own. 0 counts as 1.'
                    maximum: 31536000
                    minimum: -1
                    type: integer
                  evictUnmanagedPods:
                    default: true
                    description: 'False: a pod without a controller is a blocker.'
                    type: boolean
                  deleteEmptyDirData:
                    default: true
                    description: 'False: a pod with an emptyDir is a blocker.'
                    type: boolean
                  ignoreAllDaemonSets:
                    default: true
                    description: 'False: DaemonSet pods are the last wave.'
                    type: boolean
                  rules:
                    default: []
                    description: Exceptions for some pods. The first match applies; the pod label node-drainer.io/drain wins
                      over all.
                    items:
                      properties:
                        podSelector:
                          properties:
                            matchLabels:
                              additionalProperties:
                                pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                                type: string
                              default: {}
                              description: Labels that must all be present, with these values.
                              maxProperties: 64
                              type: object
                              x-kubernetes-validations:
                              - message: a key is not one that a label can have
                                rule: self.all(key, key.matches('^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                            matchExpressions:
                              default: []
                              description: Requirements that must all hold.
                              items:
                                properties:
                                  key:
                                    description: The label's key.
                                    pattern: ^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                                    type: string
                                  operator:
                                    description: How the label is compared.
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    default: []
                                    description: The values for In and NotIn.
                                    items:
                                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                                x-kubernetes-validations:
                                - message: In and NotIn need values; Exists and DoesNotExist take none
                                  rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                              maxItems: 64
                              type: array
                          type: object
                          description: The pods that the rule is for. Empty matches all.
                          default: {}
                        namespaces:
                          default: []
                          description: Their namespaces. Empty matches all.
                          items:
                            pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                            type: string
                          type: array
                        namespaceSelector:
                          properties:
                            matchLabels:
                              additionalProperties:
                                pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                                type: string
                              default: {}
                              description: Labels that must all be present, with these values.
                              maxProperties: 64
                              type: object
                              x-kubernetes-validations:
                              - message: a key is not one that a label can have
                                rule: self.all(key, key.matches('^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                            matchExpressions:
                              default: []
                              description: Requirements that must all hold.
                              items:
                                properties:
                                  key:
                                    description: The label's key.
                                    pattern: ^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                                    type: string
                                  operator:
                                    description: How the label is compared.
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    default: []
                                    description: The values for In and NotIn.
                                    items:
                                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                                x-kubernetes-validations:
                                - message: In and NotIn need values; Exists and DoesNotExist take none
                                  rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                              maxItems: 64
                              type: array
                          type: object
                          description: The labels of their namespaces. Unset matches all.
                          nullable: true
                        ownerKinds:
                          default: []
                          description: The kinds of their controllers, such as Job, StatefulSet or Deployment. Empty matches
                            all.
                          items:
                            maxLength: 63
                            pattern: ^[A-Z][A-Za-z0-9]*$
                            type: string
                            x-kubernetes-validations:
                            - message: the pods of a CronJob belong to a Job; write Job
                              rule: self != 'CronJob'
                          maxItems: 16
                          type: array
                        annotations:
                          additionalProperties:
                            maxLength: 256
                            type: string
                          default: {}
                          description: Annotations that the pods must all have, with these values.
                          type: object
                        behavior:
                          default: Evict
                          description: Evict them, leave them alone, or wait for them to finish.
                          enum:
                          - Evict
                          - Skip
                          - Wait
                          type: string
                        order:
                          type: integer
                          description: 'Their wave, lowest first. Unset: 0, or 200 for DaemonSet pods; 100 more for system-critical
                            pods.'
                          nullable: true
                        onTimeout:
                          enum:
                          - Hold
                          - Force
                          type: string
                          description: 'What the timeout does to these pods. Unset: what drain.onTimeout says.'
                          nullable: true
                      type: object
                      x-kubernetes-validations:
                      - message: a pod that is skipped has no timeout; remove onTimeout
                        rule: '!has(self.onTimeout) || self.behavior != ''Skip'''
                    maxItems: 64
                    type: array
                  keepServingSeconds:
                    maximum: 31536000
                    minimum: 0
                    type: integer
                    description: 'The longest that a pod is held for its workload''s minimum. Unset: no limit. 0 turns the
                      hold off.'
                    nullable: true
                  surge:
                    properties:
                      enabled:
                        default: true
                        description: False turns this section off without removing it.
                        type: boolean
                      timeoutSeconds:
                        default: 300
                        description: After this long a surge counts as failed. The old pod still serves on, unless its rollout
                          may do without it.
                        maximum: 31536000
                        minimum: 1
                        type: integer
                      onCordon:
                        default: false
                        description: On a node that someone else has cordoned, surge and evict the pods whose budget can never
                          open.
                        type: boolean
                    type: object
                    description: Start the replacement of a Deployment's pod first, if its minimum or its budget holds it.
                    default: {}
                  waitForReplacement:
                    properties:
                      enabled:
                        default: true
                        description: False turns this section off without removing it.
                        type: boolean
                      timeoutSeconds:
                        default: 300
                        description: The longest wait.
                        maximum: 31536000
                        minimum: 1
                        type: integer
                    type: object
                    description: Before a termination evicts, wait for the capacity that is on its way in the group.
                    default: {}
                  loadBalancers:
                    properties:
                      enabled:
                        default: true
                        description: False turns this section off without removing it.
                        type: boolean
                      timeoutSeconds:
                        default: 300
                        description: The longest wait.
                        maximum: 31536000
                        minimum: 1
                        type: integer
                    type: object
                    description: Keep a Local Service's last pod, and the instance, until the node has left its load balancers.
                    default: {}
                  excludeFromLoadBalancers:
                    default: true
                    description: Put the load balancer exclusion label on as soon as that is safe. False also turns loadBalancers
                      off.
                    type: boolean
                  preDrainDelaySeconds:
                    default: 0
                    description: The wait between the cordon and the first eviction.
                    maximum: 31536000
                    minimum: 0
                    type: integer
                  postDrainDelaySeconds:
                    default: 0
                    description: The wait between the last pod's exit and the hook's answer.
                    maximum: 31536000
                    minimum: 0
                    type: integer
                  volumeDetachSeconds:
                    default: 90
                    description: The longest wait for the evicted pods' volumes to detach.
                    maximum: 31536000
                    minimum: 0
                    type: integer
                  outOfServiceTaint:
                    default: true
                    description: Taint a Node that is not Ready and whose instance is stopped or terminated, so that its volumes
                      move on.
                    type: boolean
                type: object
                description: How to drain.
                default: {}
              voluntary:
                properties:
                  leadSeconds:
                    default: 7200
                    description: How long before maintenance its drain may start.
                    maximum: 31536000
                    minimum: 0
                    type: integer
                  maxDrains:
                    default: 10%
                    description: 'No voluntary drain starts while this many of the policy''s nodes are out: a count or a percentage.'
                    minimum: 1
                    pattern: ^(100|[1-9][0-9]?)%$
                    x-kubernetes-int-or-string: true
                  paused:
                    default: false
                    description: 'True: no voluntary drain starts.'
                    type: boolean
                  window:
                    properties:
                      enabled:
                        default: true
                        description: False turns this section off without removing it.
                        type: boolean
                      days:
                        default: []
                        description: The days on which the window opens. Empty means every day.
                        items:
                          enum:
                          - Mon
                          - Tue
                          - Wed
                          - Thu
                          - Fri
                          - Sat
                          - Sun
                          type: string
                        type: array
                      start:
                        default: 00:00
                        description: When it opens, as HH:MM.
                        pattern: ^(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00)$
                        type: string
                      end:
                        default: '24:00'
                        description: When it shuts, as HH:MM. At or before start means on the next day.
                        pattern: ^(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00)$
                        type: string
                      timeZone:
                        default: UTC
                        description: An IANA time zone.
                        maxLength: 64
                        pattern: ^[A-Z][-+_/A-Za-z0-9]*$
                        type: string
                        x-kubernetes-validations:
                        - message: must be an IANA time zone, such as Europe/Berlin
                          rule: self != 'Local' && timestamp('2000-01-01T00:00:00Z').getHours(self) >= 0
                    type: object
                    description: 'When voluntary drains may start. Unset: at any time.'
                    nullable: true
                type: object
                description: When drains for maintenance, rebalancing and NodeCycles start.
                default: {}
              deletionHooks:
                properties:
                  preDrain:
                    default: []
                    description: Hold the evictions.
                    items:
                      properties:
                        name:
                          description: Name or example.com/Name, with at most 63 characters after the slash.
                          maxLength: 256
                          minLength: 3
                          pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                          x-kubernetes-validations:
                          - message: its domain may have 223 characters
                            rule: self.indexOf('/') <= 223
                        owner:
                          description: Who removes the hook. Shown while it holds a drain.
                          maxLength: 512
                          minLength: 3
                          type: string
                      required:
                      - name
                      - owner
                      type: object
                    maxItems: 32
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  preTerminate:
                    default: []
                    description: Hold the answer to the lifecycle hook.
                    items:
                      properties:
                        name:
                          description: Name or example.com/Name, with at most 63 characters after the slash.
                          maxLength: 256
                          minLength: 3
                          pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                          x-kubernetes-validations:
                          - message: its domain may have 223 characters
                            rule: self.indexOf('/') <= 223
                        owner:
                          description: Who removes the hook. Shown while it holds a drain.
                          maxLength: 512
                          minLength: 3
                          type: string
                      required:
                      - name
                      - owner
                      type: object
                    maxItems: 32
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                type: object
                description: Annotations put on a Node when its drain starts. Each holds its stage until its owner removes
                  it.
                default: {}
              controlPlane:
                properties:
                  enabled:
                    default: true
                    description: Hold a control-plane node's drain while etcd needs it for quorum.
                    type: boolean
                  members:
                    maximum: 99
                    minimum: 1
                    type: integer
                    description: 'The configured size of each etcd cluster. Unset: taken from the control-plane groups.'
                    nullable: true
                type: object
                description: The etcd quorum gate.
                default: {}
              taint:
                properties:
                  enabled:
                    default: true
                    description: False turns this section off without removing it.
                    type: boolean
                  effect:
                    default: NoSchedule
                    description: With NoExecute, Kubernetes itself deletes the pods at once, past budgets and gates.
                    enum:
                    - NoSchedule
                    - PreferNoSchedule
                    - NoExecute
                    type: string
                type: object
                description: Also put the taint node-drainer.io/draining on the node.
                nullable: true
            type: object
            default: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodecycles.node-drainer.io
spec:
  group: node-drainer.io
  scope: Cluster
  names:
    kind: NodeCycle
    plural: nodecycles
    singular: nodecycle
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Progress
      type: string
      jsonPath: .status.progress
    - name: Message
      type: string
      jsonPath: .status.message
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: Which nodes to replace, and how.
        properties:
          spec:
            description: Which nodes to replace, and how.
            properties:
              autoScalingGroups:
                default: []
                description: Only nodes of these groups. Give at least one of autoScalingGroups, nodeSelector and nodeNames.
                items:
                  type: string
                type: array
              nodeSelector:
                properties:
                  matchLabels:
                    additionalProperties:
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                      type: string
                    default: {}
                    description: Labels that must all be present, with these values.
                    maxProperties: 64
                    type: object
                    x-kubernetes-validations:
                    - message: a key is not one that a label can have
                      rule: self.all(key, key.matches('^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                  matchExpressions:
                    default: []
                    description: Requirements that must all hold.
                    items:
                      properties:
                        key:
                          description: The label's key.
                          pattern: ^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          description: How the label is compared.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          default: []
                          description: The values for In and NotIn.
                          items:
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values; Exists and DoesNotExist take none
                        rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                    maxItems: 64
                    type: array
                type: object
                description: Only nodes with these labels.
                default: {}
              nodeNames:
                default: []
                description: Only these nodes.
                items:
                  type: string
                type: array
              validationOptions:
                properties:
                  skipMissingNamedNodes:
                    default: false
                    description: 'True: a named node that does not exist is skipped. False: it fails the cycle.'
                    type: boolean
                type: object
                description: How strictly the selection is checked.
                default: {}
              concurrency:
                default: 1
                description: 'How many nodes are replaced at a time: a count or a percentage.'
                minimum: 1
                pattern: ^(100|[1-9][0-9]?)%$
                x-kubernetes-int-or-string: true
              strategy:
                default: Surge
                description: Surge drains a node once its replacement is ready. TerminateFirst drains and terminates it first.
                enum:
                - Surge
                - TerminateFirst
                type: string
              method:
                default: Drain
                description: 'Wait: before the cordon, let the pods finish that ask to stay, by do-not-disrupt or safe-to-evict=false.'
                enum:
                - Drain
                - Wait
                type: string
              readyPods:
                default: []
                description: Each selector must match a Ready pod on a new node.
                items:
                  properties:
                    matchLabels:
                      additionalProperties:
                        pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                        type: string
                      default: {}
                      description: Labels that must all be present, with these values.
                      maxProperties: 64
                      type: object
                      x-kubernetes-validations:
                      - message: a key is not one that a label can have
                        rule: self.all(key, key.matches('^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                    matchExpressions:
                      default: []
                      description: Requirements that must all hold.
                      items:
                        properties:
                          key:
                            description: The label's key.
                            pattern: ^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                            type: string
                          operator:
                            description: How the label is compared.
                            enum:
                            - In
                            - NotIn
                            - Exists
                            - DoesNotExist
                            type: string
                          values:
                            default: []
                            description: The values for In and NotIn.
                            items:
                              pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                              type: string
                            type: array
                        required:
                        - key
                        - operator
                        type: object
                        x-kubernetes-validations:
                        - message: In and NotIn need values; Exists and DoesNotExist take none
                          rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                      maxItems: 64
                      type: array
                  type: object
                maxItems: 32
                type: array
              replacementTimeoutSeconds:
                default: 1200
                description: How long a replacement may take to be ready.
                maximum: 31536000
                minimum: 0
                type: integer
              nodeTimeoutSeconds:
                default: 10800
                description: How long one node may take to drain.
                maximum: 31536000
                minimum: 0
                type: integer
              paused:
                default: false
                description: 'True: no further node is started.'
                type: boolean
              repeat:
                properties:
                  enabled:
                    default: true
                    description: False turns this section off without removing it.
                    type: boolean
                  maxNodeAgeSeconds:
                    maximum: 31536000
                    minimum: 0
                    type: integer
                    description: Also replace nodes older than this.
                    nullable: true
                  maxFailures:
                    default: 3
                    description: Stop after this many failed rounds in a row. Raising it resumes a cycle that has stopped
                      for that reason.
                    minimum: 1
                    type: integer
                type: object
                description: Stay, and replace nodes whenever they have drifted or are too old.
                nullable: true
            type: object
            default: {}
          status:
            description: How far the cycle has come. With repeat, it describes the latest round.
            properties:
              phase:
                default: Pending
                description: Where the cycle stands.
                enum:
                - Pending
                - Running
                - Succeeded
                - Failed
                - Watching
                type: string
              message:
                default: ''
                description: What it waits for, or why it failed.
                type: string
              progress:
                default: ''
                description: Nodes done, of all.
                type: string
              counts:
                properties:
                  total:
                    default: 0
                    description: Nodes selected.
                    type: integer
                  done:
                    default: 0
                    description: Nodes replaced, or taken by someone else.
                    type: integer
                  active:
                    default: 0
                    description: Nodes being replaced or restored now.
                    type: integer
                  skipped:
                    default: 0
                    description: Named nodes that did not exist.
                    type: integer
                type: object
                description: The same, as numbers.
                default: {}
              nodes:
                default: []
                description: The selection, frozen when the cycle starts.
                items:
                  properties:
                    name:
                      description: The old Node.
                      type: string
                    instanceId:
                      description: Its instance.
                      type: string
                    group:
                      description: Its Auto Scaling group.
                      type: string
                    controlPlane:
                      default: false
                      description: Whether it is a control-plane node.
                      type: boolean
                    step:
                      enum:
                      - Queued
                      - Surging
                      - AwaitingReplacement
                      - AwaitingPods
                      - Draining
                      - Terminating
                      - Settling
                      - Undoing
                      - Done
                      - Gone
                      - Restored
                      - LeftInStandby
                      type: string
                      default: Queued
                      description: 'Where it stands. Gone: someone else took it before its turn.'
                    since:
                      format: date-time
                      type: string
                      description: When that step began.
                      nullable: true
                    message:
                      default: ''
                      description: What it waits for, or how it was left.
                      type: string
                    uncounted:
                      default: false
                      description: It was in Standby before its turn, so its group launches no replacement.
                      type: boolean
                    desired:
                      type: integer
                      description: Its group's desired capacity when its turn came.
                      nullable: true
                    call:
                      enum:
                      - EnterStandby
                      - ExitStandby
                      - Terminate
                      - TerminateSurplus
                      type: string
                      description: The last AWS call for it. Only the sweep that wrote this here makes the call.
                      nullable: true
                    calledAt:
                      format: date-time
                      type: string
                      description: When that was written.
                      nullable: true
                    replacement:
                      type: string
                      description: The instance that takes its place.
                      nullable: true
                    statefulPods:
                      default: []
                      description: The StatefulSet pods, as namespace/name, that must be Ready again before the next node.
                      items:
                        type: string
                      type: array
                    surplus:
                      type: string
                      description: 'While undoing: the instance to terminate so that the desired capacity is what it was.'
                      nullable: true
                    vacating:
                      default: false
                      description: 'While undoing: the replacement''s drain has been asked for.'
                      type: boolean
                    shrunk:
                      default: false
                      description: 'While undoing: the termination of the surplus has been seen.'
                      type: boolean
                  required:
                  - name
                  - instanceId
                  - group
                  type: object
                type: array
              skipped:
                default: []
                description: Named nodes that did not exist.
                items:
                  type: string
                type: array
              bystanders:
                additionalProperties:
                  items:
                    type: string
                  type: array
                default: {}
                description: For each group at work, the instances that were there before and so replace nothing.
                type: object
              failure:
                default: ''
                description: Why it failed. The phase stays Running until its changes are undone.
                type: string
              failures:
                default: 0
                description: The rounds that have failed in a row. It is 0 after a failure that is not safe to try again.
                type: integer
              startedAt:
                format: date-time
                type: string
                description: When the selection was frozen.
                nullable: true
              finishedAt:
                format: date-time
                type: string
                description: When it succeeded or failed.
                nullable: true
            type: object
            default: {}
