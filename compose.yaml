# A server and a site; each machine usually starts one of them. See docs/install.md.
name: fedmask

x-service: &service
  # The dashboards listen only on loopback, which a published port cannot reach.
  network_mode: host
  restart: unless-stopped
  init: true
  stop_grace_period: 30s
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  ulimits:
    core: 0  # A core dump would contain frames, crops and keys.
  environment:
    TZ: ${TZ:-UTC}  # for schedules and reports

# Both services run as user 10001, with the health check of their image.
services:
  server:
    <<: *service
    build: {context: ., target: server}
    volumes:
      - server:/var/lib/fedmask

  site:
    <<: *service
    build: {context: ., target: site}  # or cameras, if it neither trains nor joins a federation
    volumes:
      - site:/var/lib/fedmask
      - site-keys:/var/lib/fedmask/.local/state  # so that a copy of `site` cannot be decrypted

volumes:
  server:
  site:
  site-keys:
