# One server with a disk on every bus, for a provisioner that must pick the right one.
networks:
  - {name: provision, subnet: 172.22.0.0/24}
  - {name: storage, subnet: "fd00:5::/64", mtu: 9000}
machines:
  - name: server
    identity: {manufacturer: Contoso, model: R1, serial: CN01, sku: R1-STORAGE, assetTag: rack 4}
    bios: {ProcTurboMode: Enabled}
    nics:
      - {network: provision, mac: 52:54:00:12:34:00}
      - {network: storage}
      - {network: storage}
    disks:
      - {size: 1Gi, bus: virtio}
      - {size: 2Gi, bus: scsi, wwn: 0x5000c50015ea71ac, serial: S3Z8NB0K, rotational: true}
      - {size: 3Gi, bus: sata}
      - {size: 4Gi, bus: nvme, sectorSize: 4096}
