SELECT pg_catalog.set_config('search_path', '', false);
CREATE TABLE public.attempts (
    subscription_id text NOT NULL COLLATE pg_catalog."C",
    slot integer NOT NULL,
    number bigint NOT NULL,
    key text NOT NULL,
    type text NOT NULL,
    resources integer NOT NULL,
    at double precision NOT NULL,
    duration double precision NOT NULL,
    status integer,
    error text,
    reply text NOT NULL
);
CREATE TABLE public.baseline_chunks (
    generation text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    number integer NOT NULL,
    data bytea NOT NULL
);
CREATE TABLE public.baselines (
    generation text NOT NULL COLLATE pg_catalog."C",
    source text NOT NULL COLLATE pg_catalog."C",
    state text NOT NULL,
    phase text NOT NULL,
    head bigint NOT NULL,
    records bigint NOT NULL,
    started_at double precision NOT NULL,
    read_at double precision NOT NULL,
    files json NOT NULL,
    progress json
);
CREATE TABLE public.interests (
    field text NOT NULL COLLATE pg_catalog."C",
    value text NOT NULL COLLATE pg_catalog."C",
    source text NOT NULL COLLATE pg_catalog."C",
    type text NOT NULL COLLATE pg_catalog."C",
    subscription_id text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.listed_pages (
    source text NOT NULL COLLATE pg_catalog."C",
    number integer NOT NULL,
    content bytea NOT NULL
);
CREATE TABLE public.listed_resources (
    source text NOT NULL COLLATE pg_catalog."C",
    type text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    entry text NOT NULL,
    page integer NOT NULL,
    changed_at double precision NOT NULL,
    absent_from bigint,
    absent_at double precision
);
CREATE TABLE public.logins (
    id text NOT NULL COLLATE pg_catalog."C",
    ticket bigint NOT NULL,
    stored_ticket bigint NOT NULL,
    claimed_at double precision,
    tokens text,
    encrypted text,
    unnamed_since double precision
);
CREATE TABLE public.outbox (
    source text NOT NULL COLLATE pg_catalog."C",
    first_seq bigint NOT NULL,
    seq bigint NOT NULL,
    feed_seq bigint NOT NULL,
    type text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    key text,
    former_key text,
    deleted boolean NOT NULL,
    changed_at double precision NOT NULL,
    times text NOT NULL,
    content bigint,
    key_history text
);
CREATE TABLE public.parked_counts (
    scope text NOT NULL COLLATE pg_catalog."C",
    members bigint NOT NULL,
    delivered bigint NOT NULL
);
CREATE TABLE public.progress (
    subscription_id text NOT NULL COLLATE pg_catalog."C",
    owner text COLLATE pg_catalog."C",
    fence bigint NOT NULL,
    step bigint NOT NULL,
    failures bigint NOT NULL,
    attempts bigint NOT NULL,
    delivered bigint NOT NULL,
    mode text NOT NULL,
    positions text NOT NULL,
    retry_at double precision NOT NULL,
    test_due boolean NOT NULL,
    last_error text,
    message text,
    body bytea,
    parked_until double precision
);
CREATE TABLE public.refetch_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE public.relations (
    source text NOT NULL COLLATE pg_catalog."C",
    type text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    named text NOT NULL,
    listed text
);
CREATE TABLE public.replicas (
    id text NOT NULL COLLATE pg_catalog."C",
    seen_at double precision NOT NULL,
    identities json NOT NULL,
    audiences json DEFAULT '{}'::json NOT NULL,
    shortages json
);
CREATE TABLE public.seen (
    source text NOT NULL COLLATE pg_catalog."C",
    identity text NOT NULL COLLATE pg_catalog."C",
    "time" bigint,
    digest text NOT NULL,
    future boolean NOT NULL,
    round bigint NOT NULL
);
CREATE TABLE public.sources (
    name text NOT NULL COLLATE pg_catalog."C",
    owner text COLLATE pg_catalog."C",
    fence bigint NOT NULL,
    identity text NOT NULL,
    configured boolean NOT NULL,
    round_used boolean NOT NULL,
    baseline_requested boolean NOT NULL,
    presentation json NOT NULL,
    feed json NOT NULL,
    head bigint NOT NULL,
    ready_seq bigint NOT NULL,
    fresh_seq bigint NOT NULL,
    prior_seq bigint NOT NULL,
    gap_seq bigint NOT NULL,
    pruned_seq bigint NOT NULL,
    baseline_seq bigint NOT NULL,
    started_seq bigint NOT NULL,
    gap_streak bigint NOT NULL,
    round bigint NOT NULL,
    events bigint NOT NULL,
    poll_requests bigint NOT NULL,
    floor bigint,
    drift bigint,
    changed_at double precision NOT NULL,
    pruned_at double precision NOT NULL,
    gap_at double precision NOT NULL,
    baseline_at double precision NOT NULL,
    held_since double precision,
    fresh_as_of double precision,
    prior_fresh_as_of double precision,
    recovery_at double precision,
    gap_reason text,
    held_gap text,
    last_error text,
    recovery_reason text,
    baseline text,
    baseline_error text,
    fresh_interval double precision DEFAULT '0'::double precision NOT NULL,
    login text,
    requests bigint DEFAULT '0'::bigint NOT NULL,
    waited double precision DEFAULT '0'::double precision NOT NULL,
    waiting_until double precision,
    ignored json DEFAULT '[]'::json NOT NULL,
    baseline_pause double precision DEFAULT '300'::double precision NOT NULL,
    baseline_refused bigint,
    polls_answered bigint DEFAULT '0'::bigint NOT NULL,
    version bigint DEFAULT '0'::bigint NOT NULL,
    notes json DEFAULT '[]'::json NOT NULL,
    missed_edits json,
    total bigint,
    total_fell_at double precision,
    total_error text,
    total_debt double precision DEFAULT '0'::double precision NOT NULL
);
CREATE TABLE public.subscriptions (
    id text NOT NULL COLLATE pg_catalog."C",
    declared boolean NOT NULL,
    created_at double precision NOT NULL,
    previous_secret_until double precision NOT NULL,
    secret text NOT NULL,
    previous_secret text,
    token_hash text,
    sources text,
    spec json NOT NULL,
    encrypted text,
    paused_itself boolean DEFAULT false NOT NULL,
    coalesce_seconds double precision DEFAULT '0'::double precision NOT NULL,
    widenings bigint DEFAULT '0'::bigint NOT NULL,
    streamed boolean DEFAULT false NOT NULL
);
CREATE TABLE public.webhook_ids (
    source text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    at double precision NOT NULL
);
INSERT INTO public.attempts VALUES ('sub', 1, 1, 'msg_e7e2a785427f470e03a1bef6c850e132', 'resources.invalidated', 1, 1800000010.25, 0.004486960000576801, 200, NULL, '');
INSERT INTO public.attempts VALUES ('sub', 2, 2, 'msg_61e698027086c048a356fbeb24c86798', 'resources.invalidated', 1, 1800000010.25, 0.0009729499997774838, 503, 'answered 503', '');
INSERT INTO public.baseline_chunks VALUES ('gen_bd79e3fd0c443ce5', 'products', 0, '\x1f8b08000000000000ff258a4b0ac3300c44f73d86d64d910d698bcfd15537c158829a7e5c24db9b90bb4726c32c661e6f054d2ffec6a5b3682e3f08ee0cc25a9a2486007f29d4525518b4e7430171f629d60861854c46ca870ce9bbd9c691610857c9dc9996588d7bf4b709dde4e607de03a2f5e2aff8846d3bed31222e6b88000000');
INSERT INTO public.baseline_chunks VALUES ('gen_bd79e3fd0c443ce5', 'stores', 0, '\x1f8b08000000000000ff03000000000000000000');
INSERT INTO public.baseline_chunks VALUES ('gen_bd79e3fd0c443ce5', 'inventory', 0, '\x1f8b08000000000000ff03000000000000000000');
INSERT INTO public.baseline_chunks VALUES ('gen_bd79e3fd0c443ce5', '#notes', 0, '\x7b2269735f6c6f67223a66616c73652c22756e616e6e6f756e6365645f6368616e6765645f6174223a302e307d');
INSERT INTO public.baseline_chunks VALUES ('gen_bd79e3fd0c443ce5', '#digests', 229, '\x78018b8e562a28ca4f294d2e51d251cacf490192062060a8a46368626e6860696e6062686860686269666a666a191b0b004e0a0c32');
INSERT INTO public.baseline_chunks VALUES ('gen_2009d2f0f0283809', '#notes', 0, '\x7b2269735f6c6f67223a66616c73652c22756e616e6e6f756e6365645f6368616e6765645f6174223a313830303030303030302e32357d');
INSERT INTO public.baseline_chunks VALUES ('gen_2009d2f0f0283809', '#digests', 131, '\x78018b8e564a2e2d2ec9cf4d2d52d251aa50d2c92bcdc9d1b13433b63437353034b33035b2b0b434353633898d050024310c1b');
INSERT INTO public.baselines VALUES ('gen_bd79e3fd0c443ce5', 'main', 'active', 'reconciling', 1, 1, 1800000000.25, 0, '{"products": 1, "stores": 0, "inventory": 0}', 'null');
INSERT INTO public.baselines VALUES ('gen_2009d2f0f0283809', 'customers', 'active', 'reconciling', 1, 1, 1800000000.25, 0, '{}', 'null');
INSERT INTO public.outbox VALUES ('main', 2, 2, 2, 'product', 'a', NULL, NULL, false, 1800000010.25, '{"retrieved_at_min":"2027-01-15T07:50:00.250Z","retrieved_at_max":"2027-01-15T07:59:00.250Z","published_at":"2027-01-15T08:00:00.250Z","source_updated_at":null}', NULL, NULL);
INSERT INTO public.outbox VALUES ('main', 3, 3, 3, 'product', 'b', NULL, NULL, false, 1800000010.25, '{"retrieved_at_min":"2027-01-15T07:50:00.250Z","retrieved_at_max":"2027-01-15T07:59:00.250Z","published_at":"2027-01-15T08:00:00.250Z","source_updated_at":null}', NULL, NULL);
INSERT INTO public.outbox VALUES ('main', 4, 4, 4, 'product', 'c', NULL, NULL, false, 1800000010.25, '{"retrieved_at_min":"2027-01-15T07:50:00.250Z","retrieved_at_max":"2027-01-15T07:59:00.250Z","published_at":"2027-01-15T08:00:00.250Z","source_updated_at":null}', NULL, NULL);
INSERT INTO public.progress VALUES ('sub', 'refetch-f550365a99040fae', 650695439296, 3, 1, 2, 1, 'active', '{"customers":[1,null,1800000000.25,null,true,false,0.0,0.0,0.0,[1,0,0,0,0],null],"main":[1,[4,1800000010.25,2,null],1800000000.25,null,true,false,1800000010.25,1800000010.25,1800000010.250973,[1,0,0,0,0],null]}', 1800000011.0845568, false, 'answered 503', '[["msg_61e698027086c048a356fbeb24c86798","resources.invalidated",1,"main",[1,[4,1800000010.25,3,null],1800000000.25,null,true,false,1800000010.25,1800000010.25,0.0,[1,0,0,0,0],null],false,null]]', '\x78017590d16a84301045ff659e77350ab26da0f427fad452423423868d1a92897491fdf78ebab6dd96be85c9e1ccbd33035d3c828480714ca1c198d961d2ce1a4d68e000647b8ca47bcf4c29cad35114c7a27a110f52085988acacc42b638c6b90336c12667b6d079e7f6941becdfb2e1f46931ae26f6b18adf971c60bc82139c72a74b8ec96ad76116f091677400a1627344a93ea597f9fe8242bc1a1f644f7b4fef84b3ffea07daa9d8dddeafe45ae4dbfbd5b4395fc7a218eb2e5be5edf0fc00a8adc14f6863c0bd82235dd7ffd57bc06065370bcb923f251e6f98067b221233e7e3e15f94d189f6f0f654d7caa6159daf28d3ba5a31adb3dca273d64955a', NULL);
INSERT INTO public.refetch_version VALUES ('0008');
INSERT INTO public.seen VALUES ('customers', '8:customer:x', 1800000000250000000, '85c745b466aec424cb91c695', false, 0);
INSERT INTO public.seen VALUES ('main', '71f383c2-094c-4ac6-829f-6fbed82c07cf', NULL, '', false, 0);
INSERT INTO public.seen VALUES ('main', '71f383c2-094c-4ac6-829f-6fbed82c07d0', NULL, '', false, 0);
INSERT INTO public.seen VALUES ('main', '71f383c2-094c-4ac6-829f-6fbed82c07d1', NULL, '', false, 0);
INSERT INTO public.sources VALUES ('main', 'refetch-f550365a99040fae', 874958057327, 'fd970dfdc63577e6c5ac4001', true, false, false, '{"refetch_url": {"product": "https://nektir.test/v1/products?product_ids={ids}", "inventory": "https://nektir.test/v1/inventory?product_ids={ids}", "store": "https://nektir.test/v1/stores?store_ids={ids}"}, "refetch_batch": 25, "lists": {"inventory": ["store", "nearby", "family", "comparison"]}, "resource_types": ["inventory", "product", "store"], "types_are_fixed": false}', '{"owed": null, "named": true, "checkpoint": "WzAsIDRd.1e307298fee78592526e6f6f", "cursor": null, "opened_at": null, "reached": null, "read_at": null, "page_size": null}', 4, 4, 4, 1, 1, 0, 1, 0, 1, 1, 3, 0, NULL, NULL, 1800000010.25, 0, 1800000000.25, 1800000000.25, NULL, 1800000010.25, 1800000000.25, NULL, 'source_started', NULL, NULL, NULL, 'gen_bd79e3fd0c443ce5', NULL, 5, 'a905db9b', 7, 0, NULL, '[]', 86400, NULL, 0, 3826968059305000304, '[]', NULL, NULL, NULL, NULL, 0);
INSERT INTO public.sources VALUES ('customers', 'refetch-f550365a99040fae', 874958057327, 'fdf1cc301b6bc460f1514fbe', true, false, false, '{"refetch_url": {}, "refetch_batch": 25, "lists": {}, "resource_types": ["customer"], "types_are_fixed": true}', '{"version": 1, "phase": "following", "covered": {"at": 1800000010.25, "stated": 1800000010250000000, "proven": 1800000010250000000}, "overlap_since": 1799999710249000000, "news_since": 1800000000251000000, "news": null, "overlap": null, "budget": {"saved_requests": 0.02499999999999991, "last_cost": 1}, "observed": {"ids_found": true, "working_time_path": "updatedAt || deletedAt", "filter_checked": true, "time_step": 1000000, "newest_time": 1800000000250000000, "newest_seen_at": 1800000000.25, "past_end_refusal": null, "ignored_fields": [], "quirks": {"noted_from_at": 1800000000.25, "filter_step": 1, "longest_page": 1, "hides_records": false, "uncapped_page_size": 0, "shuffles_ties": false}}}', 1, 1, 1, 0, 1, 0, 1, 0, 1, 2, 0, 0, 1799999710249000000, NULL, 0, 0, 1800000000.25, 1800000000.25, NULL, 1800000010.25, NULL, NULL, 'source_started', NULL, NULL, NULL, 'gen_2009d2f0f0283809', NULL, 5, 'b50779b3', 6, 0, NULL, '[]', 300, NULL, 0, 2978775529666559518, '[]', NULL, NULL, NULL, NULL, 0);
INSERT INTO public.subscriptions VALUES ('sub', false, 1800000000.25, 0, 'whsec_c2VjcmV0LWZvci10ZXN0cy0wMTIzNDU2Nzg5YWJjZGVm', NULL, 'cc628086246fd06f248c2e938d086060f3d8ec1fb7940759fe3fed88944e8846', NULL, '{"url": "http://127.0.0.1:35695/hook", "resource_types": ["product", "customer"], "max_batch": 1, "headers": {"X-Key": "value"}}', NULL, false, 0, 0, false);
ALTER TABLE ONLY public.attempts
    ADD CONSTRAINT attempts_pkey PRIMARY KEY (subscription_id, slot);
ALTER TABLE ONLY public.baseline_chunks
    ADD CONSTRAINT baseline_chunks_pkey PRIMARY KEY (generation, name, number);
ALTER TABLE ONLY public.baselines
    ADD CONSTRAINT baselines_pkey PRIMARY KEY (generation);
ALTER TABLE ONLY public.interests
    ADD CONSTRAINT interests_pkey PRIMARY KEY (field, value, source, type, subscription_id);
ALTER TABLE ONLY public.listed_pages
    ADD CONSTRAINT listed_pages_pkey PRIMARY KEY (source, number);
ALTER TABLE ONLY public.listed_resources
    ADD CONSTRAINT listed_resources_pkey PRIMARY KEY (source, type, id);
ALTER TABLE ONLY public.logins
    ADD CONSTRAINT logins_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.outbox
    ADD CONSTRAINT outbox_pkey PRIMARY KEY (source, first_seq);
ALTER TABLE ONLY public.parked_counts
    ADD CONSTRAINT parked_counts_pkey PRIMARY KEY (scope);
ALTER TABLE ONLY public.progress
    ADD CONSTRAINT progress_pkey PRIMARY KEY (subscription_id);
ALTER TABLE ONLY public.refetch_version
    ADD CONSTRAINT refetch_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.relations
    ADD CONSTRAINT relations_pkey PRIMARY KEY (source, type, id);
ALTER TABLE ONLY public.replicas
    ADD CONSTRAINT replicas_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.seen
    ADD CONSTRAINT seen_pkey PRIMARY KEY (source, identity);
ALTER TABLE ONLY public.sources
    ADD CONSTRAINT sources_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.subscriptions
    ADD CONSTRAINT subscriptions_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.webhook_ids
    ADD CONSTRAINT webhook_ids_pkey PRIMARY KEY (source, id);
CREATE INDEX attempts_at ON public.attempts USING btree (at);
CREATE INDEX interests_subscription ON public.interests USING btree (subscription_id);
CREATE INDEX listed_resources_page ON public.listed_resources USING btree (source, page, type, id);
CREATE UNIQUE INDEX outbox_resource ON public.outbox USING btree (source, type, id);
CREATE INDEX outbox_seq ON public.outbox USING btree (source, seq);
CREATE INDEX progress_parked ON public.progress USING btree (parked_until);
CREATE INDEX subscriptions_declared ON public.subscriptions USING btree (declared);
CREATE UNIQUE INDEX subscriptions_token ON public.subscriptions USING btree (token_hash);
CREATE INDEX webhook_ids_at ON public.webhook_ids USING btree (at);
