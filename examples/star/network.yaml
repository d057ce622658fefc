# Shops on metered lines around one hub. They call only when there is a reason to.
network: shops
topology: star
hub: hq

defaults: {queue: {custody: true}}   # an origin keeps each message until its destination has it

roles:
  shop:
    uplink:
      mode: on_demand         # dial when there is something to send
      idle: 2s                # hang up after this long with nothing to do
      poll: 5s                # call this often to see what waits at the hub; minutes would suit a real line
    queues:
      sales: {remote: sales@hq}
      prices:

nodes:
  hq:
    listen: 127.0.0.1:7400
    client: 127.0.0.1:7401
    queues:
      sales: {accept_from: ["role:shop"]}

  # Another shop is another line.
  shop-1: {role: shop, client: 127.0.0.1:7411}
  shop-2: {role: shop, client: 127.0.0.1:7421}
  shop-3: {role: shop}
