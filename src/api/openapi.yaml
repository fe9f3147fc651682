openapi: 3.1.0
info:
  title: Cordon
  version: "1"
  license: {name: Apache 2.0, identifier: Apache-2.0}
  description: |
    Sandboxes for untrusted code. The same API is served on the home's Unix socket, whose peer is an operator, and
    by `cordon serve --listen`, where a key is needed.

    `x-role` is the least role that may call a route: viewer, user or operator. An operator acts for another
    tenant with the header `Cordon-Tenant`. What belongs to another tenant is a 404.
    A route marked `watchdog` is for that role and for operators, and a watchdog may call no other.

    A JSON body may be 32 MiB, and have 250,000 values. An unknown member is an error, and null is the same as no
    member. Answers may gain members. Sizes are bytes. With `Prefer: progress`, lines for the user come first, as
    102 answers with a `Cordon-Progress` field.

    A tenant may have 512 connections by TCP; one more gets a 429. A client is dropped if it has no room for a 101
    or a 102, or takes none of a whole answer for 60 s.

    An operation's path may be 1,024 bytes. A tenant's newest 10,000 operations are kept, each for 24 hours.
security: [{bearer: []}, {header: []}]
paths:
  /healthz:
    get:
      operationId: checkHealth
      summary: Say that the server answers
      security: []
      responses:
        "200":
          description: It does
          content:
            application/json:
              schema:
                type: object
                required: [status]
                properties:
                  status: {const: ok}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /readyz:
    get:
      operationId: checkReadiness
      summary: Say that the server should be sent requests, or as a node of a cluster why not (503)
      security: []
      responses:
        "200":
          description: It should
          content:
            application/json:
              schema:
                type: object
                required: [status]
                properties:
                  status: {const: ok}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /metrics:
    get:
      operationId: getMetrics
      summary: Give metrics in Prometheus's text format
      x-role: viewer
      responses:
        "200":
          description: For an operator, the server's; for others, their tenant's sandboxes and pools
          content:
            text/plain: {}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/doctor:
    get:
      operationId: examineHost
      summary: Say which driver the server's host uses, and check that host against the baseline
      x-role: operator
      parameters:
        - name: driver
          in: query
          description: Judge the host for this driver, and not for the default. A name that is none is a finding
          schema: {type: string, maxLength: 64}
      responses:
        "200":
          description: The report, whatever it finds
          content:
            application/json:
              schema: {$ref: "#/components/schemas/HostReport"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/openapi.yaml:
    get:
      operationId: getDocument
      summary: Give this document
      security: []
      responses:
        "200":
          description: The document
          content:
            application/yaml: {}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /.well-known/openid-configuration:
    get:
      operationId: discoverIssuer
      summary: Describe the issuer of sandboxes' tokens
      security: []
      responses:
        "200":
          description: OpenID Connect discovery
          content:
            application/json:
              schema:
                type: object
                required: [issuer, jwks_uri]
                properties:
                  issuer: {type: string}
                  jwks_uri: {type: string}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /.well-known/jwks.json:
    get:
      operationId: getSigningKeys
      summary: Give the keys that verify sandboxes' tokens
      security: []
      responses:
        "200":
          description: A JSON Web Key Set
          content:
            application/json:
              schema:
                type: object
                required: [keys]
                properties:
                  keys: {type: array, items: {type: object, required: [kty, kid, "n", e]}}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/dashboard/links:
    post:
      operationId: createDashboardLink
      summary: Make a link that signs one browser in to the dashboard, as the caller
      description: By TCP it is a 409 unless the server has `--ui-listen`.
      x-role: viewer
      responses:
        "201":
          description: The link
          content:
            application/json:
              schema:
                type: object
                required: [url, seconds]
                properties:
                  url: {type: string, description: Its fragment has a code that works once}
                  seconds: {type: integer, description: For how long}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/caller:
    get:
      operationId: getCaller
      summary: Say whom the key stands for
      x-role: viewer
      responses:
        "200":
          description: The caller
          content:
            application/json:
              schema:
                type: object
                required: [tenant, role]
                properties:
                  tenant: {$ref: "#/components/schemas/Tenant"}
                  role: {$ref: "#/components/schemas/Role"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/operations/{operation}:
    parameters:
      - {$ref: "#/components/parameters/Operation"}
    get:
      operationId: getOperation
      summary: Poll or await long work
      x-role: user
      parameters:
        - {name: wait, in: query, schema: {type: string}, description: Await its end for up to this long (30s; at most 5m)}
      responses:
        "200":
          description: The operation
          content:
            application/json: {schema: {$ref: "#/components/schemas/Operation"}}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/setup:
    post:
      operationId: prepare
      summary: Make now all that such a sandbox would need
      x-role: user
      parameters:
        - {$ref: "#/components/parameters/Prefer"}
        - {$ref: "#/components/parameters/IdempotencyKey"}
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Spec"}
            example: {driver: container}
      responses:
        "204": {description: It is in the cache}
        "202": {$ref: "#/components/responses/Accepted"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/sandboxes:
    post:
      operationId: createSandbox
      summary: Create a sandbox
      x-role: user
      parameters:
        - {$ref: "#/components/parameters/Prefer"}
        - {$ref: "#/components/parameters/IdempotencyKey"}
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Spec"}
            example: {driver: container, labels: {task: review}, ttl: 1h}
      responses:
        "201":
          description: The sandbox
          content:
            application/json: {schema: {$ref: "#/components/schemas/Sandbox"}}
        "202": {$ref: "#/components/responses/Accepted"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
    get:
      operationId: listSandboxes
      summary: List sandboxes, oldest first
      x-role: viewer
      parameters:
        - {name: label, in: query, schema: {type: array, items: {type: string}}, description: KEY=VALUE or KEY; all must match}
        - {name: state, in: query, schema: {$ref: "#/components/schemas/State"}}
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/Cursor"}
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                required: [sandboxes, next]
                properties:
                  sandboxes: {type: array, items: {$ref: "#/components/schemas/Sandbox"}}
                  next: {$ref: "#/components/schemas/Next"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/sandboxes/{sandbox}:
    parameters:
      - {$ref: "#/components/parameters/Sandbox"}
    get:
      operationId: getSandbox
      summary: Describe a sandbox
      x-role: viewer
      responses:
        "200":
          description: The sandbox
          content:
            application/json: {schema: {$ref: "#/components/schemas/Sandbox"}}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
    patch:
      operationId: updateSandbox
      summary: Change its labels or its deadlines
      x-role: user
      parameters:
        - {$ref: "#/components/parameters/Prefer"}
        - {$ref: "#/components/parameters/IdempotencyKey"}
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                labels: {$ref: "#/components/schemas/Labels"}
                ttl: {$ref: "#/components/schemas/Duration"}
                on_expiry: {$ref: "#/components/schemas/Expiry"}
                idle: {$ref: "#/components/schemas/Duration"}
            example: {ttl: 2h}
      responses:
        "200":
          description: The sandbox
          content:
            application/json: {schema: {$ref: "#/components/schemas/Sandbox"}}
        "202": {$ref: "#/components/responses/Accepted"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
    delete:
      operationId: deleteSandbox
      summary: Delete a sandbox
      x-role: user
      parameters:
        - {$ref: "#/components/parameters/Prefer"}
        - {$ref: "#/components/parameters/IdempotencyKey"}
      responses:
        "204": {description: It is gone}
        "202": {$ref: "#/components/responses/Accepted"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/sandboxes/{sandbox}/pause:
    parameters:
      - {$ref: "#/components/parameters/Sandbox"}
    post:
      operationId: pauseSandbox
      summary: Freeze it
      x-role: user
      parameters:
        - {$ref: "#/components/parameters/Prefer"}
        - {$ref: "#/components/parameters/IdempotencyKey"}
      responses:
        "200":
          description: The sandbox
          content:
            application/json: {schema: {$ref: "#/components/schemas/Sandbox"}}
        "202": {$ref: "#/components/responses/Accepted"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/sandboxes/{sandbox}/suspend:
    parameters:
      - {$ref: "#/components/parameters/Sandbox"}
    post:
      operationId: suspendSandbox
      summary: Put its memory on disk and end its processes; not for a container
      x-role: user
      parameters:
        - {$ref: "#/components/parameters/Prefer"}
        - {$ref: "#/components/parameters/IdempotencyKey"}
      responses:
        "200":
          description: The sandbox
          content:
            application/json: {schema: {$ref: "#/components/schemas/Sandbox"}}
        "202": {$ref: "#/components/responses/Accepted"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/sandboxes/{sandbox}/stop:
    parameters:
      - {$ref: "#/components/parameters/Sandbox"}
    post:
      operationId: stopSandbox
      summary: Keep only its disk
      x-role: user
      parameters:
        - {$ref: "#/components/parameters/Prefer"}
        - {$ref: "#/components/parameters/IdempotencyKey"}
      responses:
        "200":
          description: The sandbox
          content:
            application/json: {schema: {$ref: "#/components/schemas/Sandbox"}}
        "202": {$ref: "#/components/responses/Accepted"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/sandboxes/{sandbox}/resume:
    parameters:
      - {$ref: "#/components/parameters/Sandbox"}
    post:
      operationId: resumeSandbox
      summary: Have it run again
      x-role: user
      parameters:
        - {$ref: "#/components/parameters/Prefer"}
        - {$ref: "#/components/parameters/IdempotencyKey"}
      responses:
        "200":
          description: The sandbox
          content:
            application/json: {schema: {$ref: "#/components/schemas/Sandbox"}}
        "202": {$ref: "#/components/responses/Accepted"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/sandboxes/{sandbox}/fork:
    parameters:
      - {$ref: "#/components/parameters/Sandbox"}
    post:
      operationId: forkSandbox
      summary: Make copies of it; those of a VM keep its processes
      x-role: user
      parameters:
        - {$ref: "#/components/parameters/Prefer"}
        - {$ref: "#/components/parameters/IdempotencyKey"}
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                count: {type: integer, minimum: 1, maximum: 256}
                attached: {type: boolean, description: "As for a create: they live only as long as the caller"}
                labels: {$ref: "#/components/schemas/Labels"}
                ttl: {$ref: "#/components/schemas/Duration"}
                on_expiry: {$ref: "#/components/schemas/Expiry"}
                idle: {$ref: "#/components/schemas/Duration"}
            example: {count: 1}
      responses:
        "201":
          description: The children
          content:
            application/json:
              schema:
                type: object
                required: [sandboxes]
                properties:
                  sandboxes: {type: array, items: {$ref: "#/components/schemas/Sandbox"}}
        "202": {$ref: "#/components/responses/Accepted"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/sandboxes/{sandbox}/quarantine:
    parameters:
      - {$ref: "#/components/parameters/Sandbox"}
    post:
      operationId: quarantineSandbox
      summary: Cut it off, freeze it and keep a snapshot, until an operator releases it
      x-role: user
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                reason: {type: string, maxLength: 1024}
                cut_only: {type: boolean, description: Answer once it is cut off; the rest follows}
            example: {reason: It sent a key to the wrong host}
      responses:
        "200":
          description: Nothing leaves it any more
          content:
            application/json: {schema: {$ref: "#/components/schemas/Sandbox"}}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/sandboxes/{sandbox}/release:
    parameters:
      - {$ref: "#/components/parameters/Sandbox"}
    post:
      operationId: releaseSandbox
      summary: End its quarantine
      x-role: operator
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                reason: {type: string, maxLength: 1024}
                discard: {type: boolean, description: Delete it without letting it run}
            example: {reason: It sent a key to the wrong host}
      responses:
        "200":
          description: What it is now
          content:
            application/json: {schema: {$ref: "#/components/schemas/Sandbox"}}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/nodes/{node}/drain:
    parameters:
      - {name: node, in: path, required: true, schema: {type: string}, description: A worker's name}
    post:
      operationId: drainWorker
      summary: Have a cluster's worker take no new work, and hand its sandboxes to the others
      x-role: operator
      parameters:
        - name: wait
          in: query
          description: Seconds after which it answers anyway. The worker goes on trying
          schema: {type: integer, minimum: 0, maximum: 86400, default: 600}
      responses:
        "200":
          description: What has left the worker, and what has not
          content:
            application/json:
              schema:
                type: object
                required: [node, moved, left]
                properties:
                  node: {type: string}
                  moved:
                    type: array
                    items:
                      type: object
                      required: [id, kept]
                      properties:
                        id: {type: string}
                        kept: {enum: [processes, files]}
                  left:
                    type: array
                    items:
                      type: object
                      required: [id, reason]
                      properties:
                        id: {type: string}
                        reason: {type: string}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
    delete:
      operationId: undrainWorker
      summary: Let it take work again
      x-role: operator
      responses:
        "204": {description: It no longer drains}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/quarantine:
    get:
      operationId: getEmergencyStop
      summary: Whether the emergency stop is on, and what is quarantined in any tenant
      x-role: operator
      responses:
        "200":
          description: The stop
          content:
            application/json: {schema: {$ref: "#/components/schemas/EmergencyStop"}}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
    post:
      operationId: beginEmergencyStop
      summary: Quarantine every sandbox of every tenant, and let no other start
      x-role: operator
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                reason: {type: string, maxLength: 1024}
            example: {reason: It sent a key to the wrong host}
      responses:
        "200":
          description: The stop
          content:
            application/json: {schema: {$ref: "#/components/schemas/EmergencyStop"}}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
    delete:
      operationId: endEmergencyStop
      summary: End the stop, and release the sandboxes that only it had quarantined
      x-role: operator
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                reason: {type: string, maxLength: 1024}
            example: {reason: It sent a key to the wrong host}
      responses:
        "200":
          description: The stop
          content:
            application/json: {schema: {$ref: "#/components/schemas/EmergencyStop"}}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/sandboxes/{sandbox}/snapshots:
    parameters:
      - {$ref: "#/components/parameters/Sandbox"}
    post:
      operationId: createSnapshot
      summary: Take a snapshot, whose id can be a template
      x-role: user
      parameters:
        - {$ref: "#/components/parameters/Prefer"}
        - {$ref: "#/components/parameters/IdempotencyKey"}
      responses:
        "201":
          description: The snapshot
          content:
            application/json: {schema: {$ref: "#/components/schemas/Snapshot"}}
        "202": {$ref: "#/components/responses/Accepted"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/sandboxes/{sandbox}/rollback:
    parameters:
      - {$ref: "#/components/parameters/Sandbox"}
    post:
      operationId: rollBackSandbox
      summary: Return it to a snapshot
      x-role: user
      parameters:
        - {$ref: "#/components/parameters/Prefer"}
        - {$ref: "#/components/parameters/IdempotencyKey"}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [snapshot]
              properties:
                snapshot: {type: string, minLength: 1}
            example: {snapshot: snap-0123456789ab}
      responses:
        "200":
          description: The sandbox
          content:
            application/json: {schema: {$ref: "#/components/schemas/Sandbox"}}
        "202": {$ref: "#/components/responses/Accepted"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/sandboxes/{sandbox}/disown:
    parameters:
      - {$ref: "#/components/parameters/Sandbox"}
    post:
      operationId: disownSandbox
      summary: Do what the end of its owner would
      x-role: user
      responses:
        "204": {description: It is done}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/sandboxes/{sandbox}/stats:
    parameters:
      - {$ref: "#/components/parameters/Sandbox"}
    get:
      operationId: getStats
      summary: Say what it uses
      x-role: viewer
      responses:
        "200":
          description: Its use now
          content:
            application/json: {schema: {$ref: "#/components/schemas/Stats"}}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/sandboxes/{sandbox}/policy:
    parameters:
      - {$ref: "#/components/parameters/Sandbox"}
    get:
      operationId: getPolicy
      summary: Give its policy
      x-role: viewer
      responses:
        "200":
          description: The policy
          content:
            application/json:
              schema:
                type: object
                required: [version]
                properties:
                  version: {type: integer}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
    put:
      operationId: setPolicy
      summary: Replace its policy, and close the connections that this no longer allows
      x-role: user
      parameters:
        - {$ref: "#/components/parameters/Prefer"}
        - {$ref: "#/components/parameters/IdempotencyKey"}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [policy]
              properties:
                policy: {$ref: "#/components/schemas/Policy"}
                secrets: {$ref: "#/components/schemas/Secrets"}
            example: {policy: {version: 1, network: {allow: [docs.example.org]}}}
      responses:
        "204": {description: It is in force}
        "202": {$ref: "#/components/responses/Accepted"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/sandboxes/{sandbox}/enforcement:
    parameters:
      - {$ref: "#/components/parameters/Sandbox"}
    get:
      operationId: getEnforcement
      summary: Ask its warden which policy it enforces. This does not wake it
      x-role: viewer
      responses:
        "200":
          description: The policy in force
          content:
            application/json:
              schema:
                type: object
                required: [policy, policy_digest, policy_source, ceiling_digest]
                properties:
                  policy: {type: object}
                  policy_digest: {type: string, description: "sha256: and the digest of the policy's canonical JSON"}
                  policy_source: {enum: [warden, store], description: One that is stopped or suspended has no warden}
                  ceiling_digest: {type: [string, "null"], description: "The same for the server's ceiling, if any"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/sandboxes/{sandbox}/policy/findings:
    parameters:
      - {$ref: "#/components/parameters/Sandbox"}
    get:
      operationId: getPolicyFindings
      summary: Say what is risky in the policy in force, as `cordon policy check` would
      x-role: viewer
      responses:
        "200":
          description: The findings, gravest first
          content:
            application/json:
              schema:
                type: object
                required: [policy_digest, findings]
                properties:
                  policy_digest: {type: string}
                  findings:
                    type: array
                    items:
                      type: object
                      required: [check, severity, message]
                      properties:
                        check: {type: string}
                        severity: {enum: [note, low, medium, high]}
                        rule: {type: string}
                        message: {type: string}
                        example: {type: string}
                        fix: {type: object}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/sandboxes/{sandbox}/policy/allow:
    parameters:
      - {$ref: "#/components/parameters/Sandbox"}
    post:
      operationId: allowHost
      summary: Add a host to its policy
      x-role: user
      parameters:
        - {$ref: "#/components/parameters/Prefer"}
        - {$ref: "#/components/parameters/IdempotencyKey"}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [host]
              properties:
                host: {type: string, minLength: 1, maxLength: 1024, description: "HOST or HOST:PORT"}
                read_only: {type: boolean, description: "As `access: read`"}
            example: {host: docs.example.org}
      responses:
        "204": {description: It is in force}
        "202": {$ref: "#/components/responses/Accepted"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/sandboxes/{sandbox}/audit:
    parameters:
      - {$ref: "#/components/parameters/Sandbox"}
    get:
      operationId: getAudit
      summary: Give its audit records, which outlive it
      x-role: viewer
      parameters:
        - {name: follow, in: query, schema: {type: boolean}, description: Go on until it stops}
        - {name: offset, in: query, schema: {type: integer, minimum: 0}, description: Leave out this many bytes}
      responses:
        "200":
          description: One record a line
          content:
            application/jsonl: {}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/sandboxes/{sandbox}/audit/policy:
    parameters:
      - {$ref: "#/components/parameters/Sandbox"}
    get:
      operationId: getLastPolicy
      summary: Give the last policy that it was given, which outlives it
      x-role: viewer
      responses:
        "200":
          description: The policy
          content:
            application/json: {schema: {type: object}}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/journal:
    get:
      operationId: readJournal
      summary: Read the audit journal's signed entries, with the records that they cover, of every tenant
      x-role: watchdog
      parameters:
        - {name: after, in: query, description: The number of the last entry that the caller has, schema: {type: integer, minimum: 0}}
        - {name: follow, in: query, description: Go on with each new checkpoint, schema: {type: boolean}}
        - {name: records, in: query, description: With false the records are left out, schema: {type: boolean}}
        - {name: node, in: query, description: "In a cluster, the worker that is meant", schema: {type: string}}
        - {name: chain, in: query, description: "In a cluster, the chain that it must have", schema: {type: string}}
      responses:
        "200":
          description: >-
            An object a line. `entry` is the entry's exact text. An extent has `records` too, unless its file has gone
          content:
            application/jsonl: {schema: {type: string}}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/journal/head:
    get:
      operationId: getJournalHead
      summary: Chain all that has been recorded, and give the last checkpoint and the public key
      x-role: watchdog
      parameters:
        - {name: node, in: query, description: "In a cluster, the worker that is meant", schema: {type: string}}
        - {name: chain, in: query, description: "In a cluster, the chain that it must have", schema: {type: string}}
      responses:
        "200":
          description: The head. An empty journal has no `entry`
          content:
            application/json:
              schema:
                type: object
                required: [seq, hash, key]
                properties:
                  seq: {type: integer}
                  hash: {type: string}
                  key: {type: string}
                  entry: {type: string}
                  broken: {type: [string, "null"], description: When a server last found the journal broken}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/journal/chains:
    get:
      operationId: listJournalChains
      summary: Give the audit key and the chain of each live node, or null unless this is an API server of a cluster
      x-role: watchdog
      responses:
        "200":
          description: Each `node` and `chain` is what the routes of the journal and the watchdog take
          content:
            application/json:
              schema:
                type: object
                required: [key, chains]
                properties:
                  key: {type: string}
                  chains:
                    type: [array, "null"]
                    items:
                      type: object
                      required: [chain, node, role]
                      properties: {chain: {type: string}, node: {type: string}, role: {type: string}}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/journal/verify:
    post:
      operationId: verifyJournal
      summary: Check every audit record against the journal
      x-role: operator
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                key: {type: string, description: The public key that must have signed}
                head: {type: string, description: A checkpoint that the journal must still have}
                heads: {type: string, description: "In a cluster, the `heads` of an earlier result"}
            example: {key: 7a1748f32229722607bda82519de9dabf17bb11d4aff1d78d222d51d98f18d19}
      responses:
        "200":
          description: The result, whether or not the log is intact
          content:
            application/json:
              schema:
                type: object
                required: [intact, findings]
                properties: {intact: {type: boolean}, findings: {type: array, items: {type: object}}}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/audit:
    get:
      operationId: queryAudit
      summary: Give the tenant's audit records across sandboxes, deleted ones too, in the order of their times
      x-role: viewer
      parameters:
        - {name: sandbox, in: query, description: "An id, or the name of one that exists", schema: {type: array, items: {type: string}}}
        - {name: label, in: query, description: "KEY=VALUE or KEY: those that have ever had each", schema: {type: array, items: {type: string}}}
        - {name: server, in: query, description: "The server's own records instead, for an operator", schema: {type: boolean}}
        - {name: event, in: query, description: "Any of these", schema: {type: array, items: {type: string}}}
        - {name: verdict, in: query, description: "allow or deny", schema: {type: array, items: {type: string}}}
        - {name: host, in: query, description: "Any of these, exactly", schema: {type: array, items: {type: string}}}
        - {name: since, in: query, description: "RFC 3339, or how long ago", schema: {type: string}}
        - {name: until, in: query, description: "The same; records from then on are left out", schema: {type: string}}
        - {name: tail, in: query, description: "Only so many of the last that match", schema: {type: integer, minimum: 0}}
        - {name: follow, in: query, description: "Go on with new records; for a single sandbox, until it stops", schema: {type: boolean}}
        - {name: format, in: query, description: "As stored, or as OCSF events", schema: {enum: [json, ocsf]}}
      responses:
        "200":
          description: One record a line
          content:
            application/jsonl: {}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/audit/report:
    post:
      operationId: makeAuditReport
      summary: Make the signed report of a run
      x-role: viewer
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                labels: {type: array, maxItems: 16, items: {type: string}}
                sandboxes: {type: array, items: {type: string}}
                expect: {enum: [no-network]}
                except: {type: array, maxItems: 64, items: {type: string}}
            example: {labels: [task=review], expect: no-network}
      responses:
        "200":
          description: The report, whether or not the run passed. Its bytes must be kept as they are
          content:
            application/json:
              schema:
                type: object
                required: [version, key, signature, report]
                properties:
                  version: {type: integer}
                  key: {type: string}
                  signature: {type: string}
                  report: {type: object}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/audit/key:
    get:
      operationId: getAuditKey
      summary: Give the public key that signs the audit log and its reports
      x-role: viewer
      responses:
        "200":
          description: The Ed25519 key, in hexadecimal and as PEM
          content:
            application/json:
              schema: {type: object, required: [key, pem], properties: {key: {type: string}, pem: {type: string}}}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/audit/policies/{digest}:
    parameters:
      - {name: digest, in: path, required: true, schema: {type: string}}
    get:
      operationId: getRecordedPolicy
      summary: Give a policy that one of the tenant's sandboxes has had, by the digest in its record
      x-role: viewer
      responses:
        "200":
          description: The bytes that have that digest
          content:
            application/json: {schema: {type: object}}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/audit/latest:
    get:
      operationId: getLatestSandbox
      summary: Name the sandbox, deleted or not, that was last created or given a policy
      x-role: viewer
      responses:
        "200":
          description: Its id, if the tenant has ever had one
          content:
            application/json: {schema: {type: object, properties: {sandbox: {type: string}}}}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/sandboxes/{sandbox}/workspace:
    parameters:
      - {$ref: "#/components/parameters/Sandbox"}
    put:
      operationId: putWorkspaceNotes
      summary: Keep the CLI's baseline of the workspace, of up to 256 MiB
      x-role: user
      parameters:
        - {name: over, in: query, schema: {type: integer}, description: "The revision, or first 8 bytes, that it must now have"}
        - {name: keep, in: query, schema: {type: integer}, description: "With over, its bytes from the ninth to this one stay, after the body's first 8"}
      requestBody:
        required: true
        content:
          application/octet-stream: {schema: {type: string, format: binary}}
      responses:
        "204": {description: It is kept}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
    get:
      operationId: getWorkspaceNotes
      summary: Give that baseline
      x-role: user
      parameters:
        - {name: unless, in: query, schema: {type: integer}, description: A revision that the caller has}
      responses:
        "204": {description: It is still that revision}
        "200":
          description: The baseline
          content:
            application/octet-stream: {}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/sandboxes/{sandbox}/commands:
    parameters:
      - {$ref: "#/components/parameters/Sandbox"}
    post:
      operationId: runCommand
      summary: Run a command
      description: >-
        By default the answer comes when it ends, with its output. `Accept` asks for events instead, and
        `Upgrade: cordon-stream` for a stream both ways. Unless it is detached, it is killed when its client
        leaves.
      x-role: user
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Order"}
            example: {arguments: [echo, hello]}
      responses:
        "101": {$ref: "#/components/responses/Stream"}
        "200": {$ref: "#/components/responses/Output"}
        "201":
          description: It runs detached
          content:
            application/json: {schema: {$ref: "#/components/schemas/Command"}}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
    get:
      operationId: listCommands
      summary: List the commands that run or have lately ended
      x-role: user
      parameters:
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/Cursor"}
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                required: [commands, next]
                properties:
                  commands: {type: array, items: {$ref: "#/components/schemas/Command"}}
                  next: {$ref: "#/components/schemas/Next"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/sandboxes/{sandbox}/commands/{command}:
    parameters:
      - {$ref: "#/components/parameters/Sandbox"}
      - {$ref: "#/components/parameters/Command"}
    get:
      operationId: getCommand
      summary: Describe a command
      x-role: user
      responses:
        "200":
          description: The command
          content:
            application/json: {schema: {$ref: "#/components/schemas/Command"}}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/sandboxes/{sandbox}/commands/{command}/wait:
    parameters:
      - {$ref: "#/components/parameters/Sandbox"}
      - {$ref: "#/components/parameters/Command"}
    get:
      operationId: awaitCommand
      summary: Describe it once it has ended, or the time is up
      x-role: user
      parameters:
        - {name: timeout_ms, in: query, schema: {type: integer, minimum: 0, maximum: 9007199254740992}, description: 0 for no limit}
      responses:
        "200":
          description: The command
          content:
            application/json: {schema: {$ref: "#/components/schemas/Command"}}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/sandboxes/{sandbox}/commands/{command}/output:
    parameters:
      - {$ref: "#/components/parameters/Sandbox"}
      - {$ref: "#/components/parameters/Command"}
    get:
      operationId: getOutput
      summary: Give the output that is kept, in any form that runCommand has
      description: >-
        `Last-Event-ID` stands in for the offset.
      x-role: user
      parameters:
        - {$ref: "#/components/parameters/Offset"}
        - {name: follow, in: query, schema: {type: boolean}, description: Go on until it ends}
      responses:
        "101": {$ref: "#/components/responses/Stream"}
        "200": {$ref: "#/components/responses/Output"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/sandboxes/{sandbox}/commands/{command}/attach:
    parameters:
      - {$ref: "#/components/parameters/Sandbox"}
      - {$ref: "#/components/parameters/Command"}
    post:
      operationId: attachCommand
      summary: Join its input and output; needs an upgrade to cordon-stream
      x-role: user
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                offset: {type: integer, minimum: 0}
                close_stdin: {type: boolean, description: A half-close ends its stdin}
                reclaim: {type: boolean, description: Be again the client that it ends with}
                stdin_bytes: {type: integer, minimum: 0, description: How much stdin the client had sent}
            example: {offset: 0}
      responses:
        "101": {$ref: "#/components/responses/Stream"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/sandboxes/{sandbox}/commands/{command}/input:
    parameters:
      - {$ref: "#/components/parameters/Sandbox"}
      - {$ref: "#/components/parameters/Command"}
    post:
      operationId: writeInput
      summary: Send it up to 32 MiB of stdin
      x-role: user
      parameters:
        - {name: close, in: query, schema: {type: boolean}, description: Then end its stdin}
      requestBody:
        content:
          application/octet-stream: {schema: {type: string, format: binary}}
      responses:
        "204": {description: It has been taken}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/sandboxes/{sandbox}/commands/{command}/signal:
    parameters:
      - {$ref: "#/components/parameters/Sandbox"}
      - {$ref: "#/components/parameters/Command"}
    post:
      operationId: signalCommand
      summary: Send it a signal
      x-role: user
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                signal: {type: integer, minimum: 0, maximum: 64, description: 0 only asks whether it runs}
            example: {signal: 15}
      responses:
        "204": {description: It was sent}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/sandboxes/{sandbox}/commands/{command}/resize:
    parameters:
      - {$ref: "#/components/parameters/Sandbox"}
      - {$ref: "#/components/parameters/Command"}
    post:
      operationId: resizeTerminal
      summary: Resize its terminal
      x-role: user
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                rows: {type: integer, minimum: 0, maximum: 65535}
                columns: {type: integer, minimum: 0, maximum: 65535}
            example: {rows: 50, columns: 120}
      responses:
        "204": {description: It is done}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/sandboxes/{sandbox}/commands/{command}/close:
    parameters:
      - {$ref: "#/components/parameters/Sandbox"}
      - {$ref: "#/components/parameters/Command"}
    post:
      operationId: closeOutput
      summary: Stop reading its stdout or stderr
      x-role: user
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [descriptor]
              properties:
                descriptor: {enum: [1, 2]}
            example: {descriptor: 1}
      responses:
        "204": {description: It is closed}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/sandboxes/{sandbox}/processes:
    parameters:
      - {$ref: "#/components/parameters/Sandbox"}
    get:
      operationId: listProcesses
      summary: List its processes, as the guest reports them
      x-role: user
      parameters:
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/Cursor"}
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                required: [processes, next]
                properties:
                  processes: {type: array, items: {$ref: "#/components/schemas/Process"}}
                  next: {$ref: "#/components/schemas/Next"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/sandboxes/{sandbox}/processes/{pid}/signal:
    parameters:
      - {$ref: "#/components/parameters/Sandbox"}
      - {name: pid, in: path, required: true, schema: {type: integer, minimum: 1}}
    post:
      operationId: signalProcess
      summary: Send a process a signal
      x-role: user
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                signal: {type: integer, minimum: 0, maximum: 64, description: 0 only asks whether it runs}
                user: {type: string, maxLength: 128}
            example: {signal: 15}
      responses:
        "204": {description: It was sent}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/sandboxes/{sandbox}/files:
    parameters:
      - {$ref: "#/components/parameters/Sandbox"}
      - {$ref: "#/components/parameters/FilePath"}
      - {$ref: "#/components/parameters/FileUser"}
    get:
      operationId: readFile
      summary: Read a regular file
      x-role: user
      parameters:
        - {name: Range, in: header, schema: {type: string}, description: One range of bytes; any other is ignored}
      responses:
        "200":
          description: The file. Its length is stated, so a cut shows
          content:
            application/octet-stream: {}
        "206":
          description: The range
          content:
            application/octet-stream: {}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
    put:
      operationId: writeFile
      summary: Write a file of any size, whole or not at all, making its parents
      x-role: user
      parameters:
        - {name: mode, in: query, schema: {$ref: "#/components/schemas/FileMode"}}
        - name: attribute
          in: query
          schema: {type: array, maxItems: 64, items: {type: string, pattern: "^[^=]+="}}
          description: Each NAME=VALUE sets the extended attribute user.NAME
      requestBody:
        content:
          application/octet-stream: {schema: {type: string, format: binary}}
      responses:
        "200":
          description: The file
          content:
            application/json: {schema: {$ref: "#/components/schemas/FileEntry"}}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
    delete:
      operationId: removeFile
      summary: Remove a file, a link or a directory
      x-role: user
      parameters:
        - {name: recursive, in: query, schema: {type: boolean}}
      responses:
        "204": {description: It is gone}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/sandboxes/{sandbox}/files/stat:
    parameters:
      - {$ref: "#/components/parameters/Sandbox"}
      - {$ref: "#/components/parameters/FilePath"}
      - {$ref: "#/components/parameters/FileUser"}
    get:
      operationId: statFile
      summary: Describe a file
      x-role: user
      parameters:
        - {name: follow, in: query, schema: {type: boolean}, description: Describe what a link leads to}
        - {$ref: "#/components/parameters/FileDetails"}
      responses:
        "200":
          description: The file
          content:
            application/json: {schema: {$ref: "#/components/schemas/FileEntry"}}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/sandboxes/{sandbox}/files/list:
    parameters:
      - {$ref: "#/components/parameters/Sandbox"}
      - {$ref: "#/components/parameters/FilePath"}
      - {$ref: "#/components/parameters/FileUser"}
    get:
      operationId: listFiles
      summary: List a directory, depth first
      x-role: user
      parameters:
        - {name: depth, in: query, schema: {type: integer, minimum: 1, maximum: 128, default: 1}}
        - {$ref: "#/components/parameters/FileDetails"}
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/Cursor"}
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                required: [entries, next]
                properties:
                  entries: {type: array, items: {$ref: "#/components/schemas/FileEntry"}}
                  next: {$ref: "#/components/schemas/Next"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/sandboxes/{sandbox}/files/watch:
    parameters:
      - {$ref: "#/components/parameters/Sandbox"}
      - {$ref: "#/components/parameters/FilePath"}
      - {$ref: "#/components/parameters/FileUser"}
    get:
      operationId: watchFiles
      summary: Follow the changes in a directory
      x-role: user
      parameters:
        - {name: recursive, in: query, schema: {type: boolean}}
      responses:
        "200": {$ref: "#/components/responses/FileEvents"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/sandboxes/{sandbox}/files/mkdir:
    parameters:
      - {$ref: "#/components/parameters/Sandbox"}
    post:
      operationId: makeDirectory
      summary: Make a directory and its parents
      x-role: user
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [path]
              properties:
                path: {$ref: "#/components/schemas/Text"}
                mode: {$ref: "#/components/schemas/FileMode"}
                user: {type: string, maxLength: 128}
            example: {path: /tmp/made}
      responses:
        "200":
          description: It was there
          content:
            application/json: {schema: {$ref: "#/components/schemas/FileEntry"}}
        "201":
          description: It was made
          content:
            application/json: {schema: {$ref: "#/components/schemas/FileEntry"}}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/sandboxes/{sandbox}/files/move:
    parameters:
      - {$ref: "#/components/parameters/Sandbox"}
    post:
      operationId: moveFile
      summary: Rename a file or a directory
      x-role: user
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [from, to]
              properties:
                from: {$ref: "#/components/schemas/Text"}
                to: {$ref: "#/components/schemas/Text"}
                user: {type: string, maxLength: 128}
            example: {from: /tmp/file, to: /tmp/moved}
      responses:
        "200":
          description: The file
          content:
            application/json: {schema: {$ref: "#/components/schemas/FileEntry"}}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/sandboxes/{sandbox}/connections:
    parameters:
      - {$ref: "#/components/parameters/Sandbox"}
    post:
      operationId: connect
      summary: Connect to a port of the sandbox's; needs an upgrade to cordon-stream
      x-role: user
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [port]
              properties:
                port: {type: integer, minimum: 1, maximum: 65535}
            example: {port: 8000}
      responses:
        "101": {description: The connection follows}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/sandboxes/{sandbox}/ports/{port}/{rest}:
    parameters:
      - {$ref: "#/components/parameters/Sandbox"}
      - {name: port, in: path, required: true, schema: {type: integer, minimum: 1, maximum: 65535}}
      - {name: rest, in: path, required: true, schema: {type: string}, description: It may be empty or hold slashes}
    get:
      operationId: proxy
      summary: Pass a request to an HTTP or WebSocket server in the sandbox
      description: >-
        Every method is passed on, and the key is not. The sandbox's answers have `Cordon-Port`; Cordon's own
        errors do not.
      x-role: user
      responses:
        "default": {description: Whatever it answers}
  /v1/snapshots:
    get:
      operationId: listSnapshots
      summary: List snapshots, oldest first
      x-role: viewer
      parameters:
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/Cursor"}
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                required: [snapshots, next]
                properties:
                  snapshots: {type: array, items: {$ref: "#/components/schemas/Snapshot"}}
                  next: {$ref: "#/components/schemas/Next"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/snapshots/{snapshot}:
    parameters:
      - {$ref: "#/components/parameters/Snapshot"}
    get:
      operationId: getSnapshot
      summary: Describe a snapshot
      x-role: viewer
      responses:
        "200":
          description: The snapshot
          content:
            application/json: {schema: {$ref: "#/components/schemas/Snapshot"}}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
    delete:
      operationId: deleteSnapshot
      summary: Delete a snapshot
      x-role: user
      parameters:
        - {$ref: "#/components/parameters/Prefer"}
        - {$ref: "#/components/parameters/IdempotencyKey"}
      responses:
        "204": {description: It is gone}
        "202": {$ref: "#/components/responses/Accepted"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/approvals:
    get:
      operationId: listApprovals
      summary: List held requests and connections, and proposed rules, oldest first
      x-role: user
      parameters:
        - {name: sandbox, in: query, schema: {type: string}, description: Only this one's}
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/Cursor"}
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                required: [approvals, next]
                properties:
                  approvals: {type: array, items: {$ref: "#/components/schemas/Approval"}}
                  next: {$ref: "#/components/schemas/Next"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/approvals/{approval}:
    parameters:
      - {$ref: "#/components/parameters/Approval"}
    get:
      operationId: getApproval
      summary: Describe one, with what an approval for good would change
      x-role: user
      responses:
        "200":
          description: It awaits an answer
          content:
            application/json: {schema: {$ref: "#/components/schemas/Approval"}}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/approvals/{approval}/approve:
    parameters:
      - {$ref: "#/components/parameters/Approval"}
    post:
      operationId: approve
      summary: Let one request or connection go, or change the policy for good
      x-role: user
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                scope: {enum: [once, always, host], default: once, description: A proposal is always for good}
            example: {scope: always}
      responses:
        "200":
          description: It is approved, and any change is in force
          content:
            application/json:
              schema:
                type: object
                required: [id, sandbox, change]
                properties:
                  id: {type: string}
                  sandbox: {type: string}
                  change: {type: [string, "null"], description: What was done to the policy}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/approvals/{approval}/reject:
    parameters:
      - {$ref: "#/components/parameters/Approval"}
    post:
      operationId: reject
      summary: Refuse all that waits for it, or a proposed rule
      x-role: user
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                reason: {type: string, maxLength: 200, description: The sandbox is told it}
            example: {reason: use the mirror}
      responses:
        "204": {description: It is refused}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/volumes:
    post:
      operationId: createVolume
      summary: Make an empty volume
      x-role: user
      parameters:
        - {$ref: "#/components/parameters/Prefer"}
        - {$ref: "#/components/parameters/IdempotencyKey"}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [name]
              properties:
                name: {type: string, pattern: "^[A-Za-z0-9_-]{1,128}$"}
                driver: {$ref: "#/components/schemas/Driver"}
                size: {type: integer, minimum: 16777216, description: "Bytes, in whole MiB up to 1 TiB; by default 10 GiB"}
            example: {name: cache, driver: container}
      responses:
        "201":
          description: The volume
          content:
            application/json: {schema: {$ref: "#/components/schemas/Volume"}}
        "202": {$ref: "#/components/responses/Accepted"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
    get:
      operationId: listVolumes
      summary: List volumes, oldest first
      x-role: viewer
      parameters:
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/Cursor"}
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                required: [volumes, next]
                properties:
                  volumes: {type: array, items: {$ref: "#/components/schemas/Volume"}}
                  next: {$ref: "#/components/schemas/Next"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/volumes/{volume}:
    parameters:
      - {name: volume, in: path, required: true, schema: {type: string}, description: An id or a name}
    get:
      operationId: getVolume
      summary: Describe a volume
      x-role: viewer
      responses:
        "200":
          description: The volume
          content:
            application/json: {schema: {$ref: "#/components/schemas/Volume"}}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
    delete:
      operationId: deleteVolume
      summary: Delete a volume that no sandbox has, with its files
      x-role: user
      parameters:
        - {$ref: "#/components/parameters/Prefer"}
        - {$ref: "#/components/parameters/IdempotencyKey"}
      responses:
        "204": {description: It is gone}
        "202": {$ref: "#/components/responses/Accepted"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/nodes:
    get:
      operationId: listNodes
      summary: List the nodes of a cluster. A single machine refuses
      x-role: operator
      parameters:
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/Cursor"}
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                required: [nodes, next]
                properties:
                  nodes:
                    type: array
                    items:
                      type: object
                      required: [name, role, state, draining, address, silence_ms, sandboxes, memory]
                      properties:
                        name: {type: string}
                        role: {enum: [api, worker]}
                        state: {enum: [live, silent, dead]}
                        draining: {type: boolean}
                        address: {type: string}
                        silence_ms: {type: integer, description: Since it last renewed its lease}
                        sandboxes: {type: integer, description: That run there}
                        memory: {type: integer, description: The bytes that those may use}
                  next: {$ref: "#/components/schemas/Next"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/policies:
    get:
      operationId: listPolicies
      summary: List the policies in force, and who has each. An operator gets every tenant's
      x-role: viewer
      parameters:
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/Cursor"}
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                required: [policies, next]
                properties:
                  policies: {type: array, items: {$ref: "#/components/schemas/PolicyInUse"}}
                  next: {$ref: "#/components/schemas/Next"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/pools:
    put:
      operationId: setPool
      summary: Keep sandboxes of one template and shape ready
      x-role: user
      parameters:
        - {$ref: "#/components/parameters/Prefer"}
        - {$ref: "#/components/parameters/IdempotencyKey"}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [size]
              properties:
                size: {type: integer, minimum: 0, description: 0 removes the pool}
                template:
                  type: string
                  maxLength: 256
                  description: A name or a snapshot's id; by default base
                image: {$ref: "#/components/schemas/ImageReference"}
                login: {$ref: "#/components/schemas/Login"}
                driver: {$ref: "#/components/schemas/Driver"}
                cpus: {type: integer, minimum: 1, maximum: 64}
                memory: {type: integer, minimum: 1}
                disk: {type: integer, minimum: 1}
                host: {$ref: "#/components/schemas/Host"}
            example: {size: 1, driver: container}
      responses:
        "200":
          description: The pool, once it is full
          content:
            application/json: {schema: {$ref: "#/components/schemas/Pool"}}
        "202": {$ref: "#/components/responses/Accepted"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
    get:
      operationId: listPools
      summary: List pools
      x-role: viewer
      parameters:
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/Cursor"}
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                required: [pools, next]
                properties:
                  pools: {type: array, items: {$ref: "#/components/schemas/Pool"}}
                  next: {$ref: "#/components/schemas/Next"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/templates:
    post:
      operationId: createTemplate
      summary: Make a template from an image
      x-role: user
      parameters:
        - {$ref: "#/components/parameters/Prefer"}
        - {$ref: "#/components/parameters/IdempotencyKey"}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [name, image]
              properties:
                name: {type: string, description: "NAME or NAME:TAG"}
                image: {$ref: "#/components/schemas/ImageReference"}
                login: {$ref: "#/components/schemas/Login"}
                pull: {type: boolean, description: Ask the registry again}
                source: {type: string, description: What listings show in place of the image}
                start: {$ref: "#/components/schemas/Words"}
                ready: {$ref: "#/components/schemas/Words"}
                host: {$ref: "#/components/schemas/Host"}
            example: {name: tools, image: "upload://tools"}
      responses:
        "201":
          description: The template
          content:
            application/json: {schema: {$ref: "#/components/schemas/Template"}}
        "202": {$ref: "#/components/responses/Accepted"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
    get:
      operationId: listTemplates
      summary: List the tenant's templates
      x-role: viewer
      parameters:
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/Cursor"}
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                required: [templates, next]
                properties:
                  templates: {type: array, items: {$ref: "#/components/schemas/Template"}}
                  next: {$ref: "#/components/schemas/Next"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/templates/{template}:
    parameters:
      - {$ref: "#/components/parameters/Template"}
    get:
      operationId: getTemplate
      summary: Describe a template
      x-role: viewer
      responses:
        "200":
          description: The template
          content:
            application/json: {schema: {$ref: "#/components/schemas/Template"}}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
    delete:
      operationId: deleteTemplate
      summary: Remove a template's name
      x-role: user
      responses:
        "204": {description: It is gone}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/images:
    post:
      operationId: pullImage
      summary: Pull an image again
      x-role: user
      parameters:
        - {name: for, in: query, schema: {type: string, enum: [docker]}, description: The copy that serves in docker_images}
        - {$ref: "#/components/parameters/Prefer"}
        - {$ref: "#/components/parameters/IdempotencyKey"}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [image]
              properties:
                image: {$ref: "#/components/schemas/ImageReference"}
                login: {$ref: "#/components/schemas/Login"}
                host: {$ref: "#/components/schemas/Host"}
            example: {image: "upload://tools"}
      responses:
        "200":
          description: The image
          content:
            application/json: {schema: {$ref: "#/components/schemas/Image"}}
        "202": {$ref: "#/components/responses/Accepted"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/images/{upload}:
    parameters:
      - {$ref: "#/components/parameters/Upload"}
      - name: for
        in: query
        schema: {type: string, enum: [docker]}
        description: The archive is kept whole, and serves only in docker_images
    put:
      operationId: uploadImage
      summary: Upload a tar of an OCI layout or a `docker save` archive, of up to 64 GiB
      x-role: user
      parameters:
        - {name: select, in: query, schema: {type: string}, description: Which of its tags}
      requestBody:
        required: true
        content:
          application/x-tar: {schema: {type: string, format: binary}}
      responses:
        "200":
          description: The image, which upload://KEY now names
          content:
            application/json: {schema: {$ref: "#/components/schemas/Image"}}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
    get:
      operationId: getImage
      summary: Describe an image that was uploaded
      x-role: user
      responses:
        "200":
          description: The image
          content:
            application/json: {schema: {$ref: "#/components/schemas/Image"}}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/layers/{layer}:
    parameters:
      - {name: layer, in: path, required: true, schema: {type: string, pattern: "^[a-z0-9]{1,64}$"}}
    put:
      operationId: uploadLayer
      summary: Cache a tar of a workspace's files, of up to 64 GiB, for workspace_layer. Not in a cluster
      x-role: user
      requestBody:
        required: true
        content:
          application/x-tar: {schema: {type: string, format: binary}}
      responses:
        "204": {description: It is cached}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
    delete:
      operationId: deleteLayer
      summary: Drop it from the cache. Sandboxes that have it keep it
      x-role: user
      responses:
        "204": {description: It is gone}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/image-cache:
    get:
      operationId: getImageCache
      summary: Say how full the cache of images is
      x-role: operator
      responses:
        "200":
          description: The cache
          content:
            application/json: {schema: {$ref: "#/components/schemas/ImageCache"}}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
    put:
      operationId: limitImageCache
      summary: Set its limit, and evict down to that
      x-role: operator
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [limit]
              properties:
                limit: {type: integer, minimum: 1}
            example: {limit: 21474836480}
      responses:
        "200":
          description: The cache
          content:
            application/json: {schema: {$ref: "#/components/schemas/ImageCache"}}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
    delete:
      operationId: clearImageCache
      summary: Evict all that is unused
      x-role: operator
      responses:
        "200":
          description: The cache
          content:
            application/json: {schema: {$ref: "#/components/schemas/ImageCache"}}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/builds:
    post:
      operationId: createBuild
      summary: Start building a template from a Dockerfile
      x-role: user
      parameters:
        - {$ref: "#/components/parameters/Prefer"}
        - {$ref: "#/components/parameters/IdempotencyKey"}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [name, dockerfile]
              properties:
                name: {type: string, description: "NAME or NAME:TAG"}
                dockerfile: {$ref: "#/components/schemas/Text", description: At most 1 MiB}
                file: {type: string, description: Its name in messages}
                arguments: {type: object, additionalProperties: {type: string}}
                target: {type: string}
                no_cache: {type: boolean}
                pull: {type: boolean}
                login: {$ref: "#/components/schemas/Login"}
                start: {$ref: "#/components/schemas/Words"}
                ready: {$ref: "#/components/schemas/Words"}
                attached:
                  type: boolean
                  description: "It starts when its log is first followed, and is cancelled when that client leaves"
                sandbox:
                  type: object
                  description: "Of a Spec, only driver, cpus, memory, disk, policy, secrets, host, labels, environment and wait"
            example: {name: built, dockerfile: "FROM scratch\nCOPY . /\n", sandbox: {driver: container}}
      responses:
        "201":
          description: The build
          content:
            application/json: {schema: {$ref: "#/components/schemas/Build"}}
        "202": {$ref: "#/components/responses/Accepted"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
    get:
      operationId: listBuilds
      summary: List builds
      x-role: viewer
      parameters:
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/Cursor"}
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                required: [builds, next]
                properties:
                  builds: {type: array, items: {$ref: "#/components/schemas/Build"}}
                  next: {$ref: "#/components/schemas/Next"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/builds/{build}:
    parameters:
      - {$ref: "#/components/parameters/Build"}
    get:
      operationId: getBuild
      summary: Describe a build
      x-role: viewer
      responses:
        "200":
          description: The build
          content:
            application/json: {schema: {$ref: "#/components/schemas/Build"}}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
    delete:
      operationId: deleteBuild
      summary: Cancel a build, and forget it
      description: An upload is cut off. The build counts among the tenant's 16 until its work has stopped.
      x-role: user
      responses:
        "204": {description: It is gone}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/builds/{build}/context:
    parameters:
      - {$ref: "#/components/parameters/Build"}
    put:
      operationId: putBuildContext
      summary: Send the files that it waits for, as an uncompressed tar of up to 4 GiB
      x-role: user
      requestBody:
        required: true
        content:
          application/x-tar: {schema: {type: string, format: binary}}
      responses:
        "204": {description: It has them}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/builds/{build}/log:
    parameters:
      - {$ref: "#/components/parameters/Build"}
    get:
      operationId: getBuildLog
      summary: Give its log
      x-role: user
      parameters:
        - {$ref: "#/components/parameters/Offset"}
        - {name: follow, in: query, schema: {type: boolean}, description: Go on until it ends}
      responses:
        "200":
          description: The log, from the offset that `Cordon-Offset` gives
          content:
            text/plain: {}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/secrets:
    get:
      operationId: listSecrets
      summary: List secrets. No route gives a value
      x-role: viewer
      parameters:
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/Cursor"}
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                required: [secrets, next]
                properties:
                  secrets: {type: array, items: {$ref: "#/components/schemas/Secret"}}
                  next: {$ref: "#/components/schemas/Next"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/secrets/{secret}:
    parameters:
      - {$ref: "#/components/parameters/Secret"}
    put:
      operationId: setSecret
      summary: Store a secret
      x-role: user
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Source"}
            example: {value: not-a-real-token}
      responses:
        "204": {description: It has given a value and running sandboxes have been sent that}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
    delete:
      operationId: deleteSecret
      summary: Remove a secret
      x-role: user
      responses:
        "204": {description: It is gone}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/watchdog:
    get:
      operationId: getWatchdog
      summary: Say whether a watchdog is required and heard, and give a challenge for its next heartbeat
      x-role: watchdog
      parameters:
        - {name: node, in: query, description: "In a cluster, the worker that is meant", schema: {type: string}}
        - {name: chain, in: query, description: "In a cluster, the chain that it must have", schema: {type: string}}
      responses:
        "200":
          description: How things stand
          content:
            application/json: {schema: {$ref: "#/components/schemas/Watchdog"}}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
    post:
      operationId: sendHeartbeat
      summary: Renew the lease on egress, from the moment at which the challenge was given
      x-role: watchdog
      parameters:
        - {name: node, in: query, description: "In a cluster, the worker that is meant", schema: {type: string}}
        - {name: chain, in: query, description: "In a cluster, the chain that it must have", schema: {type: string}}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [challenge]
              properties:
                challenge: {type: string, maxLength: 128}
            example: {challenge: 6f1c0b9e-3d52-4c7a-9a10-5b2e8d4f7c31/86400000}
      responses:
        "200":
          description: It was heard. Egress stays closed if the challenge was older than the lease is long
          content:
            application/json: {schema: {$ref: "#/components/schemas/Watchdog"}}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/watchdog/findings:
    post:
      operationId: reportFinding
      summary: Raise a watchdog alert, and quarantine a sandbox or all of them
      x-role: watchdog
      parameters:
        - {name: node, in: query, description: "In a cluster, the worker that is meant", schema: {type: string}}
        - {name: chain, in: query, description: "In a cluster, the chain that it must have", schema: {type: string}}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [reason]
              properties:
                reason: {type: string, minLength: 1, maxLength: 1024}
                sandbox: {type: string, description: "The id of one to quarantine. If it has gone, the alert is about the host"}
                tenant: {type: string, maxLength: 63, description: That sandbox's; by default any}
                stop: {type: boolean, description: Make the emergency stop}
            example: {reason: entries 7 to 90 were retired before the watchdog had seen them}
      responses:
        "204": {description: Nothing more leaves what was to be quarantined}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/keys:
    post:
      operationId: createKey
      summary: Make an API key
      x-role: operator
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                name: {type: string, maxLength: 128}
                tenant: {$ref: "#/components/schemas/Tenant", description: By default the caller's}
                role: {$ref: "#/components/schemas/Role", description: By default user}
                expires: {type: string, description: "A duration, or a time in RFC 3339"}
                labels: {$ref: "#/components/schemas/Labels", description: Given to each sandbox that the key creates}
            example: {tenant: acme, role: user, expires: 30d}
      responses:
        "201":
          description: The key, which is never shown again
          content:
            application/json: {schema: {$ref: "#/components/schemas/NewKey"}}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
    get:
      operationId: listKeys
      summary: List the keys of all tenants
      x-role: operator
      parameters:
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/Cursor"}
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                required: [keys, next]
                properties:
                  keys: {type: array, items: {$ref: "#/components/schemas/Key"}}
                  next: {$ref: "#/components/schemas/Next"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/keys/{key}:
    parameters:
      - {$ref: "#/components/parameters/Key"}
    delete:
      operationId: deleteKey
      summary: Remove a key
      x-role: operator
      responses:
        "204": {description: It is gone}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/alerts:
    get:
      operationId: listAlerts
      summary: List the tenant's alerts, oldest first, once all records so far have been judged
      description: Without `after`, these are the latest that are within the limit. To read all, start with `after=0`.
      x-role: viewer
      parameters:
        - {name: sandbox, in: query, description: An id or a name, schema: {type: string}}
        - {name: kind, in: query, schema: {$ref: "#/components/schemas/AlertKind"}}
        - {name: since, in: query, description: "A time in RFC 3339, or a duration", schema: {type: string}}
        - {name: after, in: query, description: The `number` of an alert, schema: {type: integer, minimum: 0}}
        - {name: wait, in: query, description: "If there is none, wait up to 25 s", schema: {type: boolean}}
        - {$ref: "#/components/parameters/Limit"}
      responses:
        "200":
          description: The alerts
          content:
            application/json:
              schema:
                type: object
                required: [alerts]
                properties:
                  alerts: {type: array, items: {$ref: "#/components/schemas/Alert"}}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/webhooks:
    post:
      operationId: createWebhook
      summary: Have events posted to a URL
      x-role: user
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [url]
              properties:
                url: {type: string, maxLength: 4096}
                name: {type: string, maxLength: 256}
                secret: {type: string, maxLength: 4096, description: Without it one is made}
                events: {type: array, items: {type: string}, maxItems: 32, default: [sandbox.alert]}
            example: {url: "https://hooks.example.org/cordon"}
      responses:
        "201":
          description: The hook, with its secret if that was made
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Webhook"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
    get:
      operationId: listWebhooks
      summary: List webhooks
      x-role: user
      parameters:
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/Cursor"}
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                required: [webhooks, next]
                properties:
                  webhooks: {type: array, items: {$ref: "#/components/schemas/Webhook"}}
                  next: {$ref: "#/components/schemas/Next"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/webhooks/{webhook}:
    parameters:
      - {name: webhook, in: path, required: true, schema: {type: string}}
    delete:
      operationId: deleteWebhook
      summary: Remove a webhook, and what it had yet to be sent
      x-role: user
      responses:
        "204": {description: It is gone}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/quotas:
    get:
      operationId: listQuotas
      summary: List the tenants that have a quota
      x-role: operator
      parameters:
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/Cursor"}
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                required: [quotas, next]
                properties:
                  quotas: {type: array, items: {$ref: "#/components/schemas/Quota"}}
                  next: {$ref: "#/components/schemas/Next"}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
  /v1/quotas/{tenant}:
    parameters:
      - {name: tenant, in: path, required: true, schema: {$ref: "#/components/schemas/Tenant"}}
    patch:
      operationId: setQuota
      summary: Change the limits that are named; 0 is no limit
      x-role: operator
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                sandboxes: {type: integer, minimum: 0}
                cpus: {type: integer, minimum: 0}
                memory: {type: integer, minimum: 0}
                disk: {type: integer, minimum: 0}
                snapshots: {type: integer, minimum: 0}
                templates: {type: integer, minimum: 0}
                secrets: {type: integer, minimum: 0}
            example: {sandboxes: 20, memory: 34359738368}
      responses:
        "200":
          description: The quota
          content:
            application/json: {schema: {$ref: "#/components/schemas/Quota"}}
        4XX: {$ref: "#/components/responses/Refused"}
        5XX: {$ref: "#/components/responses/Failed"}
components:
  securitySchemes:
    bearer: {type: http, scheme: bearer}
    header: {type: apiKey, in: header, name: X-API-Key}
  parameters:
    Sandbox: {name: sandbox, in: path, required: true, schema: {type: string}, description: An id or a name}
    Command: {name: command, in: path, required: true, schema: {type: string}, description: An id or `latest`}
    Snapshot: {name: snapshot, in: path, required: true, schema: {type: string}}
    Template: {name: template, in: path, required: true, schema: {type: string}, description: "NAME or NAME:TAG"}
    Approval: {name: approval, in: path, required: true, schema: {type: string}}
    Build: {name: build, in: path, required: true, schema: {type: string}}
    Secret: {name: secret, in: path, required: true, schema: {type: string}}
    Operation: {name: operation, in: path, required: true, schema: {type: string}}
    Key: {name: key, in: path, required: true, schema: {type: string}, description: Its id}
    Upload: {name: upload, in: path, required: true, schema: {type: string}, description: A key of the client's choice}
    Limit: {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 1000}}
    Cursor: {name: cursor, in: query, schema: {type: string, pattern: "^[0-9a-f]*$"}, description: A page's `next`}
    Offset: {name: offset, in: query, schema: {type: integer, minimum: 0}, description: Bytes to skip}
    FilePath:
      name: path
      in: query
      required: true
      schema: {type: string, minLength: 1, maxLength: 4000}
      description: Any bytes but NUL. A relative one starts from the working directory
    FileDetails: {name: details, in: query, schema: {type: boolean}, description: "Add owner, group, attributes and final"}
    FileUser: {name: user, in: query, schema: {type: string, maxLength: 128}, description: Act as this user}
    Prefer:
      name: Prefer
      in: header
      schema: {type: string, examples: [respond-async]}
      description: With `respond-async`, the answer is a 202, and the work goes on as an operation
    IdempotencyKey:
      name: Idempotency-Key
      in: header
      schema: {type: string, minLength: 1, maxLength: 255}
      description: >-
        For 24 hours, the same request with the same key gets the first answer, with `Idempotent-Replayed: true`,
        unless that was a 429. Another request with that key gets a 422.
  responses:
    Refused:
      description: The request is at fault, or must wait
      headers:
        Retry-After: {schema: {type: integer}, description: Seconds; with a 429}
      content:
        application/json: {schema: {$ref: "#/components/schemas/Failure"}}
    Failed:
      description: The server, the sandbox or a server in it is at fault. A full disk is a 507, with `no_space`
      content:
        application/json: {schema: {$ref: "#/components/schemas/Failure"}}
    Accepted:
      description: The work has begun
      headers:
        Location: {required: true, schema: {type: string}}
      content:
        application/json: {schema: {$ref: "#/components/schemas/Operation"}}
    Stream:
      description: >-
        The client sends stdin as it is, and half-closes at its end. It receives records: a type byte, a 32-bit
        big-endian length, and at most 64 KiB. Types 1 and 2 are stdout and stderr; 3 is one byte, the exit
        status, and is the last; 4 is a line for the user. A client skips other types.
      headers:
        Cordon-Command: {required: true, schema: {type: string}}
    Output:
      description: The output, as one object or as events
      content:
        application/json:
          schema:
            anyOf: [{$ref: "#/components/schemas/Result"}, {$ref: "#/components/schemas/NotStarted"}]
        application/x-ndjson: {schema: {$ref: "#/components/schemas/CommandEvent"}}
        text/event-stream: {}
    FileEvents:
      description: One event a line, until the client leaves
      content:
        application/x-ndjson: {schema: {$ref: "#/components/schemas/FileEvent"}}
  schemas:
    AlertKind:
      enum: [first_seen, unusual_dns, refusal_burst, unusual_upload, misdirected_placeholder, decoy, watchdog]
    Alert:
      type: object
      required: [time, version, sandbox, event, kind, severity, alert, number]
      properties:
        time: {type: string, format: date-time}
        version: {const: 1}
        sandbox: {type: string, description: "Its id; or `host`, for one about the server, which only operators see"}
        event: {const: alert}
        kind: {$ref: "#/components/schemas/AlertKind"}
        severity: {enum: [low, medium, high]}
        reason: {type: string}
        host: {type: string}
        alert: {type: string, description: Its id}
        number: {type: integer, description: Its place among the tenant's alerts}
        seen: {type: string, format: date-time, description: When the record that raised it was written}
        quarantine: {const: true, description: The policy calls for one}
    Webhook:
      type: object
      required: [id, name, url, events, enabled, created]
      properties:
        id: {type: string}
        name: {type: string}
        url: {type: string}
        events: {type: array, items: {type: string}}
        enabled: {type: boolean}
        created: {type: string, format: date-time}
        secret: {type: string}
        last_attempt:
          type: object
          required: [time]
          properties:
            time: {type: string, format: date-time}
            status: {type: integer}
            error: {type: string}
    HostReport:
      type: object
      required: [version, host, driver, drivers, checks]
      properties:
        version: {const: 1}
        host: {type: string}
        driver: {type: [string, "null"], description: The one that will be used; null if it cannot run}
        drivers:
          type: array
          description: The strongest first
          items:
            type: object
            required: [name, usable, reason, boundary, program, version]
            properties:
              name: {type: string}
              usable: {type: boolean}
              reason: {type: string, description: "Why it is used, or is not"}
              boundary: {type: [string, "null"]}
              program: {type: [string, "null"]}
              version: {type: [string, "null"]}
        checks:
          type: array
          items:
            type: object
            required: [id, section, status, summary, items, items_omitted, fix, commands]
            properties:
              id: {type: string, description: It never changes}
              section: {type: string}
              status: {enum: [ok, skipped, note, unknown, warning, failure]}
              summary: {type: string}
              items:
                type: array
                maxItems: 1000
                description: What the finding is about
                items:
                  type: object
                  required: [name, text]
                  properties:
                    name: {type: string}
                    text: {type: string}
              items_omitted: {type: integer}
              fix: {type: [string, "null"]}
              commands: {type: array, items: {type: string}, description: Lines for a shell that carry out the fix}
    Tenant: {type: string, pattern: "^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$"}
    Role: {enum: [viewer, user, operator, watchdog]}
    Watchdog:
      type: object
      required: [required, lease_ms, egress, expires, heard, by, challenge]
      properties:
        required: {type: boolean}
        lease_ms: {type: [integer, "null"], description: How long a heartbeat is good for}
        egress: {enum: [open, closed]}
        expires: {type: [string, "null"], description: When egress closes if there is no further heartbeat}
        heard: {type: [string, "null"], description: When this server had the last}
        by: {type: [string, "null"]}
        challenge: {type: string}
    Driver: {type: string, examples: [firecracker, qemu, container]}
    State: {enum: [running, paused, suspended, stopped, starting, pausing, suspending, stopping, deleting,
      quarantined]}
    Approval:
      type: object
      description: 'Its texts are the guest''s. Control characters and malformed bytes in them are written as \xNN'
      required: [id, sandbox, kind, created, expires, waiting, summary]
      properties:
        id: {type: string}
        sandbox: {type: string}
        kind: {enum: [request, connection, proposal]}
        created: {$ref: "#/components/schemas/Time"}
        expires: {$ref: "#/components/schemas/TimeOrNull"}
        waiting: {type: integer, description: How many requests or connections wait for it now}
        summary: {type: string}
        rule: {type: string, description: The ask rule that holds it; absent for network.default}
        protocol: {enum: [http, https, tls, tcp]}
        host: {type: string}
        port: {type: integer}
        method: {type: string}
        counts_as: {type: string, description: "Other methods that a server could take it for, with spaces between"}
        path: {type: string}
        query: {type: string}
        body_bytes: {type: [integer, "null"], description: Null if the length is not known}
        body: {type: string, description: "Its first 2 KiB, if it was read"}
        body_is_whole: {type: boolean}
        refs: {type: string, description: "Of a git push, as in its audit records"}
        proposed: {type: object, description: A proposal's allow rule; absent if that is not valid}
        reason: {type: string, description: Why the sandbox proposes it}
        if_always: {type: string, description: "Not in a listing: what that scope would change, if it can be used"}
        if_host: {type: string, description: The same for the scope host}
    Time: {type: string, format: date-time}
    TimeOrNull: {type: [string, "null"], format: date-time}
    Next: {type: [string, "null"], description: "The cursor of the next page, or null after the last"}
    Expiry:
      description: What is done when the ttl passes. A container is paused in place of being suspended
      enum: [delete, suspend, stop]
    Duration:
      description: Seconds, or a text such as 90s, 6h or never
      anyOf: [{type: number, minimum: 0.001, maximum: 315360000}, {type: string}]
    Text:
      description: Bytes that are not UTF-8 are in hexadecimal
      anyOf:
        - {type: string}
        - type: object
          additionalProperties: false
          required: [hex]
          properties: {hex: {type: string, pattern: "^([0-9a-fA-F]{2})*$"}}
    Words: {type: array, minItems: 1, items: {type: string}, description: A program and its arguments}
    Labels: {type: object, additionalProperties: {type: string}}
    Policy:
      description: An object, or the text of a policy file. Only an operator's may open private addresses or host ports
      type: [object, string]
    Secrets:
      description: What the policy's `credentials` take from the caller, by variable, or for `given` as credentials[N]
      type: object
      additionalProperties: {type: string}
    ImageReference: {type: string, description: "An image in a registry, or upload://KEY"}
    Login:
      description: By registry, `username` and `password`, or `auth`, or `identitytoken`
      type: object
      additionalProperties: {type: object}
    FileMode: {type: string, pattern: "^[0-7]{1,4}$"}
    Failure:
      type: object
      required: [error]
      properties:
        error: {$ref: "#/components/schemas/Error"}
    Error:
      type: object
      required: [code, message]
      properties:
        code:
          enum: [invalid_request, unauthenticated, forbidden, quota_exceeded, not_found, method_not_allowed, conflict,
            not_supported, range_not_satisfiable, idempotency_key_reused, upgrade_required, busy, internal,
            interrupted, unreachable, unavailable, outcome_unknown, timed_out, no_space, exceeds_ceiling]
        message: {type: string, description: "For people, and liable to change"}
        counterexample: {$ref: "#/components/schemas/Counterexample"}
    Counterexample:
      description: With exceeds_ceiling, which is a 403. One thing that the sandbox could do, and the ceiling forbids
      type: object
      required: [kind, summary]
      properties:
        kind: {enum: [credential, traffic, quota, host_port, file, process, limit, alert]}
        rule: {type: string, description: "The part of the caller's policy, such as allow[2] or limits.cpus"}
        summary: {type: string, description: "For people, and liable to change"}
        traffic:
          description: For a credential, traffic or a quota. The request or connection, as docs/ceiling.md describes it
          type: object
          required: [text, url]
          properties:
            text: {type: string}
            url: {type: string}
    Operation:
      type: object
      required: [id, method, path, state, progress, progress_dropped, created, finished]
      properties:
        id: {type: string}
        method: {type: string}
        path: {type: string}
        state: {enum: [running, succeeded, failed, interrupted]}
        progress: {type: array, items: {type: string}, description: Its last 200 lines}
        progress_dropped: {type: integer, description: How many came before those}
        created: {$ref: "#/components/schemas/Time"}
        finished: {$ref: "#/components/schemas/TimeOrNull"}
        status: {type: integer, description: What the request would have been answered with}
        result: {description: "The body of that answer, or null"}
        error: {$ref: "#/components/schemas/Error"}
    Host:
      description: For operators only. In place of the server's own environment, for what is dialled
      type: object
      additionalProperties: false
      properties:
        trust_file: {type: string}
        https_proxy: {type: string}
        http_proxy: {type: string}
        no_proxy: {type: string}
        proxy_resolves: {type: boolean}
        mirror: {type: string}
    Spec:
      type: object
      additionalProperties: false
      properties:
        template: {type: string, maxLength: 256, description: A name or a snapshot's id; by default base}
        image: {$ref: "#/components/schemas/ImageReference"}
        workspace_layer: {type: string, description: "The key of an uploaded layer, which goes on top of the template"}
        login: {$ref: "#/components/schemas/Login"}
        driver: {$ref: "#/components/schemas/Driver"}
        cpus: {type: integer, minimum: 1, maximum: 64}
        memory: {type: integer, minimum: 1}
        disk: {type: integer, minimum: 1}
        name: {type: string, description: Unique in the tenant}
        labels: {$ref: "#/components/schemas/Labels"}
        user: {type: string, maxLength: 256}
        directory: {type: string}
        environment: {type: array, items: {type: string}, description: Each is NAME=VALUE}
        policy: {$ref: "#/components/schemas/Policy"}
        secrets: {$ref: "#/components/schemas/Secrets"}
        ttl: {$ref: "#/components/schemas/Duration", description: "It is then deleted, or as on_expiry says"}
        on_expiry: {$ref: "#/components/schemas/Expiry"}
        idle: {$ref: "#/components/schemas/Duration", description: It is then suspended}
        wait: {$ref: "#/components/schemas/Duration", description: "For room on a full host or within the quota, or `forever` (not `never`). At most 1h for an operation"}
        reserve_memory: {type: boolean, description: "There is room only if all who say this could use all their memory at once"}
        attached:
          type: boolean
          description: "It ends with the calling process, or by TCP after a minute with no client"
        keep_changes: {type: boolean, description: "It is stopped instead, if its workspace has changed"}
        docker: {type: boolean, description: "It has a Docker engine. The template is then docker-v1, or built on that"}
        docker_images:
          type: array
          maxItems: 64
          description: Loaded into the engine before the answer. Any implies docker
          items:
            type: object
            required: [image]
            additionalProperties: false
            properties:
              image: {type: string, description: "In a registry, or upload://KEY"}
              name: {type: string, description: "Its name in the engine, if not its own"}
              select: {type: string, description: "Which of an archive's images, if not all"}
        volumes:
          type: array
          maxItems: 4
          description: Each is the sandbox's alone, until that is deleted
          items:
            type: object
            additionalProperties: false
            required: [name, path]
            properties:
              name: {type: string, maxLength: 128, description: A volume's name or id}
              path: {type: string, maxLength: 1024}
        host: {$ref: "#/components/schemas/Host"}
    Sandbox:
      type: object
      required: [id, name, tenant, state, driver, template, digest, parent, labels, created, expires,
        on_expiry, idle, user, cpus, memory, disk, attached, holds_changes]
      properties:
        id: {type: string}
        name: {type: [string, "null"]}
        tenant: {$ref: "#/components/schemas/Tenant"}
        state: {$ref: "#/components/schemas/State"}
        driver: {$ref: "#/components/schemas/Driver"}
        template: {type: string}
        digest: {type: string}
        parent: {type: [string, "null"]}
        snapshot: {type: [string, "null"], description: "The one that it, or its parent, was started from"}
        labels: {$ref: "#/components/schemas/Labels"}
        created: {$ref: "#/components/schemas/Time"}
        expires: {$ref: "#/components/schemas/TimeOrNull"}
        on_expiry: {$ref: "#/components/schemas/Expiry"}
        idle: {type: [number, "null"], description: Seconds}
        user: {type: string}
        cpus: {type: integer}
        memory: {type: integer}
        disk: {type: integer}
        attached: {type: boolean}
        holds_changes: {type: boolean}
        worker: {type: [string, "null"], description: Only in a cluster. Null while no worker has it}
        quarantine:
          type: object
          description: Only while it is quarantined
          required: [time, by, reason, all, machine, snapshot, error]
          properties:
            time: {$ref: "#/components/schemas/Time"}
            by: {type: string}
            reason: {type: [string, "null"]}
            all: {type: boolean, description: It ends with the emergency stop}
            machine: {$ref: "#/components/schemas/State"}
            snapshot: {type: [string, "null"]}
            error: {type: [string, "null"], description: Why there is no snapshot}
        lost:
          type: object
          description: Only in a cluster, if it has lost processes or files by changing workers. The last time
          required: [time, reason]
          properties:
            time: {type: string, format: date-time}
            reason: {type: string}
        suspect:
          type: object
          description: Only if it descends from a sandbox that was quarantined, and has not been released
          required: [of]
          properties:
            of: {type: string}
    EmergencyStop:
      type: object
      required: [stopped, sandboxes]
      properties:
        stopped: {type: boolean}
        time: {$ref: "#/components/schemas/Time"}
        by: {type: string}
        reason: {type: [string, "null"]}
        sandboxes: {type: array, items: {$ref: "#/components/schemas/Sandbox"}}
    Stats:
      type: object
      required: [id, state, time, cpu_seconds, memory, disk, clients, connections, bytes_out, bytes_in]
      properties:
        id: {type: string}
        state: {$ref: "#/components/schemas/State"}
        time: {$ref: "#/components/schemas/Time"}
        cpu_seconds: {type: number}
        memory: {type: integer}
        disk: {type: [integer, "null"]}
        clients: {type: integer}
        connections: {type: integer}
        bytes_out: {type: integer}
        bytes_in: {type: integer}
    Snapshot:
      type: object
      required: [id, sandbox, created, size, has_memory, driver, made_by, template, cpus, memory, disk]
      properties:
        id: {type: string}
        sandbox: {type: string}
        created: {$ref: "#/components/schemas/Time"}
        size: {type: integer}
        has_memory: {type: boolean}
        driver: {$ref: "#/components/schemas/Driver"}
        made_by: {type: string, examples: ["cordon 0.1.0, firecracker 1.15.1"], description: For people to read}
        template: {type: string}
        cpus: {type: integer}
        memory: {type: integer}
        disk: {type: integer}
    Volume:
      type: object
      required: [id, name, kind, size, created, sandbox]
      properties:
        id: {type: string}
        name: {type: string}
        kind: {type: string, enum: [vm, container], description: The sandboxes that can have it}
        size: {type: [integer, "null"], description: Null if nothing holds it to one}
        created: {$ref: "#/components/schemas/Time"}
        sandbox: {type: [string, "null"], description: The one that has it}
    PolicyInUse:
      type: object
      required: [digest, policy, holders]
      properties:
        digest: {type: string}
        policy: {type: object}
        holders:
          type: array
          items:
            type: object
            required: [kind, name]
            properties:
              kind:
                enum: [sandbox, template, option]
                description: A template has what a sandbox gets that asks for no policy. The option is --e2b-internet
              name: {type: string, description: "A sandbox's id, or the name of the other two"}
              tenant: {type: string}
              state: {type: string}
              driver: {type: string}
              set_aside: {type: boolean, description: "The sandbox was given this policy, and is cut off for now"}
    Pool:
      type: object
      required: [id, tenant, template, driver, cpus, memory, disk, size, ready, error]
      properties:
        id: {type: string}
        tenant: {$ref: "#/components/schemas/Tenant"}
        template: {type: string}
        driver: {$ref: "#/components/schemas/Driver"}
        cpus: {type: integer}
        memory: {type: integer}
        disk: {type: integer}
        size: {type: integer}
        ready: {type: integer}
        error: {type: [string, "null"], description: Why it last failed to fill}
    Order:
      type: object
      additionalProperties: false
      required: [arguments]
      properties:
        arguments: {type: array, minItems: 1, items: {$ref: "#/components/schemas/Text"}}
        environment: {type: array, items: {$ref: "#/components/schemas/Text"}, description: Each is NAME=VALUE}
        user: {type: string, maxLength: 128}
        directory: {type: string}
        terminal: {type: boolean}
        rows: {type: integer, minimum: 0, maximum: 65535}
        columns: {type: integer, minimum: 0, maximum: 65535}
        merge_output: {type: boolean, description: Stderr is stdout}
        timeout_ms: {type: integer, minimum: 0, maximum: 9007199254740992}
        detached: {type: boolean, description: It runs in the background}
        stdin: {type: string}
        stdin_base64: {type: string}
        stdin_open: {type: boolean, description: Its stdin stays open for /input}
        output_limit: {type: integer, minimum: 1, description: "The most of stdout, and of stderr, in a Result"}
        only_if_running: {type: boolean, description: "A sandbox that rests is not woken, and the answer is 409"}
        builtin: {type: boolean, description: "It is one of the guest agent's own, for the CLI"}
    Command:
      type: object
      required: [id, state, status, timed_out, arguments, arguments_truncated, user, pid, terminal, detached,
        stdin_open, started, started_ms, ended, output_start, output_end]
      properties:
        id: {type: string}
        state: {enum: [running, exited]}
        status: {type: [integer, "null"]}
        timed_out: {type: boolean}
        arguments: {type: array, items: {$ref: "#/components/schemas/Text"}}
        arguments_truncated: {type: boolean}
        user: {type: string}
        pid: {type: integer}
        terminal: {type: boolean}
        detached: {type: boolean}
        stdin_open: {type: boolean}
        started: {$ref: "#/components/schemas/Time"}
        started_ms: {type: integer}
        ended: {$ref: "#/components/schemas/TimeOrNull"}
        output_start: {type: integer, description: The offset of the first byte that is kept}
        output_end: {type: integer}
    NotStarted:
      description: A detached command that could not be run
      type: object
      required: [id, state, status, message]
      properties:
        id: {type: string}
        state: {const: failed}
        status: {type: integer}
        message: {type: string}
    Result:
      type: object
      required: [id, status, timed_out, stdout, stdout_truncated, stderr, stderr_truncated, dropped, offset,
        notices]
      properties:
        id: {type: string}
        status: {type: [integer, "null"], description: Null while it runs}
        timed_out: {type: boolean}
        stdout: {type: string}
        stdout_base64: {type: string, description: If it is not UTF-8}
        stdout_truncated: {type: boolean}
        stderr: {type: string}
        stderr_base64: {type: string}
        stderr_truncated: {type: boolean}
        dropped: {type: integer, description: Bytes that were no longer kept}
        offset: {type: integer, description: From which to go on}
        notices: {type: array, items: {type: string}, description: Such as refusals by the policy}
    CommandEvent:
      type: object
      required: [type, offset]
      properties:
        type: {enum: [start, stdout, stderr, notice, gap, pulse, exit, end, error]}
        offset: {type: integer, description: From which to resume after it}
        id: {type: string}
        text: {type: string}
        base64: {type: string}
        bytes: {type: integer}
        status: {type: [integer, "null"]}
        timed_out: {type: boolean}
        message: {type: string}
    Process:
      type: object
      required: [pid, parent, uid, state, cpu_ms, memory, name, arguments]
      properties:
        pid: {type: integer}
        parent: {type: integer}
        uid: {type: integer}
        state: {type: string}
        cpu_ms: {type: integer}
        memory: {type: integer}
        name: {$ref: "#/components/schemas/Text"}
        arguments: {type: array, items: {$ref: "#/components/schemas/Text"}}
    FileEntry:
      type: object
      required: [name, path, type, size, mode, uid, gid, modified_ms]
      properties:
        name: {$ref: "#/components/schemas/Text"}
        path: {$ref: "#/components/schemas/Text"}
        type: {enum: [file, directory, link, other]}
        size: {type: integer}
        mode: {type: integer}
        uid: {type: integer}
        gid: {type: integer}
        modified_ms: {type: integer}
        target: {$ref: "#/components/schemas/Text"}
        owner: {$ref: "#/components/schemas/Text"}
        group: {$ref: "#/components/schemas/Text"}
        attributes:
          type: object
          additionalProperties: {type: string}
          description: The extended attributes user.NAME that are text, by NAME
        final:
          type: object
          description: Where a link leads in the end
          required: [path, type, mode]
          properties:
            path: {$ref: "#/components/schemas/Text"}
            type: {enum: [file, directory, link, other]}
            mode: {type: integer}
    FileEvent:
      type: object
      required: [type]
      properties:
        type: {enum: [ready, create, write, attributes, remove, rename, overflow, keepalive]}
        path: {$ref: "#/components/schemas/Text"}
        directory: {type: boolean}
    Image:
      type: object
      required: [digest, layers, size, settings]
      properties:
        digest: {type: string}
        layers: {type: array, items: {type: string}}
        size: {type: integer}
        settings: {type: object}
    Template:
      type: object
      required: [name, digest, layers, size, settings, source, created]
      properties:
        name: {type: string}
        digest: {type: string}
        layers: {type: array, items: {type: string}}
        size: {type: integer}
        settings: {type: object}
        source: {type: string}
        annex: {type: object, description: "What E2B's API keeps with a template that it built"}
        created: {$ref: "#/components/schemas/Time"}
    ImageCache:
      type: object
      required: [size, limit]
      properties:
        size: {type: integer}
        limit: {type: integer}
    Build:
      type: object
      required: [id, name, state, needs_context, created, template, error]
      properties:
        id: {type: string}
        name: {type: string}
        state: {enum: [waiting, running, succeeded, failed, cancelled]}
        needs_context: {type: boolean}
        created: {$ref: "#/components/schemas/Time"}
        template: {anyOf: [{$ref: "#/components/schemas/Template"}, {type: "null"}]}
        error: {anyOf: [{$ref: "#/components/schemas/BuildError"}, {type: "null"}]}
    BuildError:
      type: object
      required: [cause, message]
      properties:
        cause: {enum: [step, input, server]}
        message: {type: string}
    Source:
      description: Exactly one of the first four. Only an operator may give any but value
      type: object
      additionalProperties: false
      properties:
        value: {type: string}
        file: {type: string, description: An absolute path on the server}
        command: {type: array, items: {$ref: "#/components/schemas/Text"}, description: On the server}
        oauth: {$ref: "#/components/schemas/OAuth"}
        expires: {type: string, description: "With value: a duration, or a time in RFC 3339"}
        environment: {type: array, items: {$ref: "#/components/schemas/Text"}, description: With command}
        refresh_ms: {type: integer, minimum: 1000}
        timeout_ms: {type: integer, minimum: 1, maximum: 600000}
    OAuth:
      type: object
      additionalProperties: false
      required: [token_url, client_id]
      properties:
        token_url: {type: string}
        client_id: {type: string}
        client_secret: {type: string}
        refresh_token: {type: string}
        scope: {type: string}
        audience: {type: string}
        secret_in_body: {type: boolean}
        trust_file: {type: string}
        https_proxy: {type: string}
        no_proxy: {type: string}
    Secret:
      type: object
      required: [name, source, state, set, fetched, expires, in_use, error]
      properties:
        name: {type: string}
        source: {enum: [value, file, command, oauth-client, oauth-refresh, null]}
        state: {enum: [ready, failing, expired, missing, unreadable]}
        set: {$ref: "#/components/schemas/TimeOrNull"}
        fetched: {$ref: "#/components/schemas/TimeOrNull"}
        expires: {$ref: "#/components/schemas/TimeOrNull"}
        in_use: {type: boolean}
        error: {type: [string, "null"]}
    Key:
      type: object
      required: [id, name, tenant, role, created, expires, expired]
      properties:
        id: {type: string}
        name: {type: string}
        tenant: {$ref: "#/components/schemas/Tenant"}
        role: {$ref: "#/components/schemas/Role"}
        created: {$ref: "#/components/schemas/Time"}
        expires: {$ref: "#/components/schemas/TimeOrNull"}
        expired: {type: boolean}
        labels: {$ref: "#/components/schemas/Labels"}
    NewKey:
      allOf:
        - {$ref: "#/components/schemas/Key"}
        - {type: object, required: [key], properties: {key: {type: string}}}
    Quota:
      type: object
      required: [tenant, sandboxes, cpus, memory, disk, snapshots, templates, secrets]
      properties:
        tenant: {$ref: "#/components/schemas/Tenant"}
        sandboxes: {type: integer}
        cpus: {type: integer}
        memory: {type: integer}
        disk: {type: integer}
        snapshots: {type: integer}
        templates: {type: integer}
        secrets: {type: integer}
