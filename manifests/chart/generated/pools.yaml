# Generated from the Rust types by hack/manifests. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: pools.fleet.playpen.unbounded-cloud.io
spec:
  group: fleet.playpen.unbounded-cloud.io
  names:
    kind: Pool
    plural: pools
    singular: pool
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.warm
      name: Warm
      type: integer
    - jsonPath: .status.target
      name: Target
      type: integer
    - jsonPath: .status.ready
      name: Ready
      type: integer
    - jsonPath: .status.claimed
      name: Claimed
      type: integer
    - jsonPath: .status.waiting
      name: Waiting
      type: integer
    - jsonPath: .spec.maximum
      name: Maximum
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.status=="False")].message
      name: Note
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Machines, or control planes, that are kept ready for requests that name this
          pool.
        properties:
          spec:
            description: What a pool holds, how many, where, and for whom.
            properties:
              access:
                description: Who may claim from it. Without this, every user may.
                nullable: true
                properties:
                  groups:
                    description: Groups, any member of which may.
                    items:
                      type: string
                    type: array
                  users:
                    description: "Users, as Kubernetes names them: alice, system:serviceaccount:ci:default."
                    items:
                      type: string
                    type: array
                type: object
              architecture:
                description: A machine's processor architecture.
                enum:
                - amd64
                - arm64
                nullable: true
                type: string
              autoscaling:
                description: When it keeps more than `warm`.
                nullable: true
                properties:
                  github:
                    description: Warms more for GitHub Actions jobs, from when they are queued.
                    nullable: true
                    properties:
                      labels:
                        description: A job counts if its runs-on has all of these, in any letter case.
                        items:
                          type: string
                        type: array
                      machinesPerJob:
                        default: 1
                        description: How many to warm for each job.
                        format: int32
                        maximum: 16.0
                        minimum: 1.0
                        type: integer
                      reservation:
                        default: 10m
                        description: >-
                          How long a job counts once it is queued, or approved, unless it completes
                          sooner.
                        type: string
                    required:
                    - labels
                    type: object
                  scaleDownDelay:
                    default: 5m
                    description: How long it keeps the size that its claims have grown it to.
                    type: string
                  schedules:
                    description: >-
                      Times at which another number takes the place of `warm`. The first that applies
                      wins.
                    items:
                      description: A stretch of time, once or again and again, by the clocks of one place.
                      properties:
                        end:
                          description: When it first ends.
                          type: string
                        name:
                          description: For people. The pool's status says which one applies.
                          nullable: true
                          type: string
                        repeat:
                          description: >-
                            daily, weekly, monthly or yearly. A month that lacks the day uses its last.
                            Without this, it is once.
                          enum:
                          - daily
                          - weekly
                          - monthly
                          - yearly
                          - null
                          nullable: true
                          type: string
                        start:
                          description: When it first begins, such as 2027-01-04T08:00.
                          type: string
                        timeZone:
                          description: The IANA time zone of those times, such as Europe/Berlin or UTC.
                          type: string
                        until:
                          description: The last day on which it may begin, such as 2027-12-31.
                          nullable: true
                          type: string
                        warm:
                          description: How many to keep ready meanwhile.
                          format: int32
                          minimum: 0.0
                          type: integer
                      required:
                      - end
                      - start
                      - timeZone
                      - warm
                      type: object
                    type: array
                type: object
              image:
                description: The image of its pods.
                nullable: true
                type: string
              imagePullSecrets:
                description: Secrets to pull that image with, in place of those of the pods' service account.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              kubernetesVersion:
                description: The version of its control planes, such as 1.34.3. It cannot change.
                nullable: true
                type: string
              kvm:
                description: How a machine's pod gets KVM.
                nullable: true
                properties:
                  resource:
                    description: "With devicePlugin: another plugin's resource to request, such as devices.kubevirt.io/kvm."
                    nullable: true
                    type: string
                  source:
                    description: hostDevice, devicePlugin or optional.
                    enum:
                    - hostDevice
                    - devicePlugin
                    - optional
                    type: string
                required:
                - source
                type: object
              machine:
                description: What each machine is made of.
                nullable: true
                properties:
                  accelerator:
                    description: What runs a machine's processors.
                    enum:
                    - auto
                    - kvm
                    - emulated
                    nullable: true
                    type: string
                  cpus:
                    description: Its processors.
                    format: int32
                    maximum: 255.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  disks:
                    description: Its sparse disks, up to 8. It boots from the first.
                    items:
                      description: One disk.
                      properties:
                        size:
                          description: Such as 20Gi.
                          type: string
                      required:
                      - size
                      type: object
                    type: array
                  memory:
                    description: Its memory, such as 4Gi.
                    nullable: true
                    type: string
                  nicModel:
                    description: The kinds of network card.
                    enum:
                    - virtio
                    - e1000
                    - e1000e
                    nullable: true
                    type: string
                type: object
              maximum:
                description: The most that there may be, claimed ones included.
                format: int32
                minimum: 1.0
                nullable: true
                type: integer
              placement:
                description: The nodes that its pods may run on.
                nullable: true
                properties:
                  affinity:
                    description: As in a pod.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  nodeArchitecture:
                    description: A machine's processor architecture.
                    enum:
                    - amd64
                    - arm64
                    nullable: true
                    type: string
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: Labels that they must have.
                    type: object
                  tolerations:
                    description: As in a pod.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                type: object
              resourceType:
                default: runner
                description: runner, for machines, or controlPlane. It cannot change.
                enum:
                - runner
                - controlPlane
                type: string
              volumeMounts:
                description: >-
                  Where they are mounted, as in a container. One at /var/lib/playpen holds the
                  machine's disks.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              volumes:
                description: More volumes, as in a pod.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              warm:
                default: 1
                description: The least number to keep ready. With 0, one starts when a request waits for it.
                format: int32
                maximum: 100000.0
                minimum: 0.0
                type: integer
            type: object
            x-kubernetes-validations:
            - fieldPath: .resourceType
              message: cannot change; make another pool
              rule: >-
                has(self.resourceType) == has(oldSelf.resourceType) && (!has(self.resourceType)
                || self.resourceType == oldSelf.resourceType)
            - fieldPath: .architecture
              message: cannot change; make another pool
              rule: >-
                has(self.architecture) == has(oldSelf.architecture) && (!has(self.architecture)
                || self.architecture == oldSelf.architecture)
            - fieldPath: .kubernetesVersion
              message: cannot change; make another pool
              rule: >-
                has(self.kubernetesVersion) == has(oldSelf.kubernetesVersion) &&
                (!has(self.kubernetesVersion) || self.kubernetesVersion == oldSelf.kubernetesVersion)
            - fieldPath: .warm
              message: cannot be more than maximum
              rule: "!has(self.maximum) || self.warm <= self.maximum"
            - fieldPath: .kubernetesVersion
              message: is for resourceType controlPlane, which needs it
              rule: has(self.kubernetesVersion) == (self.resourceType == 'controlPlane')
          status:
            description: How a pool is doing. Only the operator writes it.
            nullable: true
            properties:
              accepted:
                description: The last spec that was valid. The pool runs by it while a newer one is not.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              claimed:
                default: 0
                description: How many belong to a claim.
                format: int32
                type: integer
              conditions:
                description: Valid, UpToDate and Ready.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              observedGeneration:
                default: 0
                description: The generation of the spec that this is about.
                format: int64
                type: integer
              proven:
                description: >-
                  The last spec that made a ready pod. Pods are made from it until a newer one
                  has done so too.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              ready:
                default: 0
                description: How many can be claimed now.
                format: int32
                type: integer
              target:
                default: 0
                description: How many it keeps ready at present.
                format: int32
                type: integer
              waiting:
                default: 0
                description: Requests in its queue.
                format: int32
                type: integer
            type: object
        required:
        - spec
        title: Pool
        type: object
    served: true
    storage: true
    subresources:
      scale:
        specReplicasPath: .spec.warm
        statusReplicasPath: .status.ready
      status: {}
