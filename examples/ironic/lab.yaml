# Two servers for Ironic, on the bridge br0. The system belongs on the disk with the WWN.
networks:
  - {name: provision, bridge: br0}
machines:
  - name: node
    count: 2
    cpus: 1
    memory: 1536Mi
    disks:
      - {size: 5Gi, bus: scsi}
      - {size: 5Gi, bus: scsi, wwn: 0x5000c50015ea71ac}
    bmc: {network: provision}
