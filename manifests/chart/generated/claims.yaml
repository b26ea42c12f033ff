# Generated from the Rust types by hack/manifests. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: claims.fleet.playpen.unbounded-cloud.io
spec:
  group: fleet.playpen.unbounded-cloud.io
  names:
    kind: Claim
    plural: claims
    singular: claim
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.caller
      name: Caller
      type: string
    - jsonPath: .spec.pool
      name: Pool
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.members[0].podName
      name: Pod
      type: string
    - jsonPath: .status.expiresAt
      name: Expires
      type: string
    - jsonPath: .status.members[0].nodeName
      name: Node
      priority: 1
      type: string
    - jsonPath: .status.reason
      name: Reason
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          The machines, or the control plane, that one idempotency key of one caller
          holds. Only the operator writes it.
        properties:
          spec:
            description: Who asked for what. It never changes.
            properties:
              architecture:
                description: The architecture of its machines.
                enum:
                - amd64
                - arm64
                type: string
              caller:
                description: The authenticated name of whoever asked.
                type: string
              count:
                description: How many machines, if more than one.
                format: int32
                nullable: true
                type: integer
              kubernetesVersion:
                description: The version of its control plane.
                nullable: true
                type: string
              labDigest:
                description: |-
                  Tells whether a repeat asks for the same networks and machines. It is keyed with a secret of the operator's,
                  since they may hold a password.
                nullable: true
                type: string
              origins:
                description: >-
                  Where each machine comes from, if not all from one pool. pool and architecture
                  are then those of the first.
                items:
                  description: Where one machine of a claim comes from.
                  properties:
                    architecture:
                      description: That of the pool's machines.
                      enum:
                      - amd64
                      - arm64
                      type: string
                    pool:
                      description: Its pool.
                      type: string
                  required:
                  - architecture
                  - pool
                  type: object
                type: array
              pool:
                description: The pool that they come from.
                type: string
              resourceType:
                description: What was asked for.
                enum:
                - runner
                - controlPlane
                type: string
              ttlSeconds:
                description: The lifetime that was asked for, if any.
                format: int64
                nullable: true
                type: integer
              wireGuardPublicKey:
                description: The caller's WireGuard key.
                nullable: true
                type: string
            required:
            - architecture
            - caller
            - pool
            - resourceType
            type: object
          status:
            description: What has become of a claim.
            nullable: true
            properties:
              expiresAt:
                description: When its machines are taken back. Absent if never.
                format: date-time
                nullable: true
                type: string
              members:
                description: "Its machines: none while it waits in the queue. They never change once it is Bound."
                items:
                  description: One machine of a claim, and where its caller was told to find it.
                  properties:
                    host:
                      description: The address of that node.
                      type: string
                    nodeName:
                      description: The pod's node.
                      type: string
                    podName:
                      description: The name of its pod.
                      type: string
                    podUID:
                      description: The UID of its pod.
                      type: string
                    port:
                      description: The tunnel's UDP port on that node, or the API server's TCP port.
                      format: int32
                      type: integer
                  required:
                  - host
                  - nodeName
                  - podName
                  - podUID
                  - port
                  type: object
                type: array
              pendingUntil:
                description: "While it is Pending: when it is dropped, unless its caller asks again."
                format: date-time
                nullable: true
                type: string
              phase:
                description: Where it is in its life.
                enum:
                - Pending
                - Bound
                - Released
                - Expired
                - Lost
                type: string
              reason:
                description: Why it ended.
                nullable: true
                type: string
              since:
                description: When it entered that phase. It orders the queue.
                format: date-time
                type: string
            required:
            - members
            - phase
            - since
            type: object
        required:
        - spec
        title: Claim
        type: object
    served: true
    storage: true
