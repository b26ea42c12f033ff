# Two servers that boot on one network, and have two ports each on another.
networks:
  - {name: provision}
  - {name: data, subnet: 10.10.0.0/24, mtu: 9000}
machines:
  - name: node
    count: 2
    nics: [{network: provision}, {network: data}, {network: data}]
