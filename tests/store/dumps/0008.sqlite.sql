BEGIN TRANSACTION;
CREATE TABLE attempts (
	subscription_id TEXT NOT NULL, 
	slot INTEGER NOT NULL, 
	number BIGINT NOT NULL, 
	"key" TEXT NOT NULL, 
	type TEXT NOT NULL, 
	resources INTEGER NOT NULL, 
	at DOUBLE NOT NULL, 
	duration DOUBLE NOT NULL, 
	status INTEGER, 
	error TEXT, 
	reply TEXT NOT NULL, 
	CONSTRAINT attempts_pkey PRIMARY KEY (subscription_id, slot)
)
 WITHOUT ROWID

;
INSERT INTO "attempts" VALUES('sub',1,1,'msg_03866b966a2bffe2e8cee64c0b35f9e6','resources.invalidated',1,1800000010.25,2.3237999994307756424e-03,200,NULL,'');
INSERT INTO "attempts" VALUES('sub',2,2,'msg_5f997189a6e194e793034a60947b9741','resources.invalidated',1,1800000010.25,1.86331999975664075464e-03,503,'answered 503','');
CREATE TABLE baseline_chunks (
	generation TEXT NOT NULL, 
	name TEXT NOT NULL, 
	number INTEGER NOT NULL, 
	data BLOB NOT NULL, 
	CONSTRAINT baseline_chunks_pkey PRIMARY KEY (generation, name, number)
);
INSERT INTO "baseline_chunks" VALUES('gen_166435835e9763bf','products',0,X'1F8B08000000000000FF258A4B0AC3300C44F73D86D64D910D698BCFD15537C158829A7E5C24DB9B90BB4726C32C661E6F054D2FFEC6A5B3682E3F08EE0CC25A9A2486007F29D4525518B4E7430171F629D60861854C46CA870CE9BBD9C691610857C9DC9996588D7BF4B709DDE4E607DE03A2F5E2AFF8846D3BED31222E6B88000000');
INSERT INTO "baseline_chunks" VALUES('gen_166435835e9763bf','stores',0,X'1F8B08000000000000FF03000000000000000000');
INSERT INTO "baseline_chunks" VALUES('gen_166435835e9763bf','inventory',0,X'1F8B08000000000000FF03000000000000000000');
INSERT INTO "baseline_chunks" VALUES('gen_166435835e9763bf','#notes',0,X'7B2269735F6C6F67223A66616C73652C22756E616E6E6F756E6365645F6368616E6765645F6174223A302E307D');
INSERT INTO "baseline_chunks" VALUES('gen_166435835e9763bf','#digests',229,X'78018B8E562A28CA4F294D2E51D251CACF490192062060A8A46368626E6860696E6062686860686269666A666A191B0B004E0A0C32');
INSERT INTO "baseline_chunks" VALUES('gen_715fd5d198d001b0','#notes',0,X'7B2269735F6C6F67223A66616C73652C22756E616E6E6F756E6365645F6368616E6765645F6174223A313830303030303030302E32357D');
INSERT INTO "baseline_chunks" VALUES('gen_715fd5d198d001b0','#digests',131,X'78018B8E564A2E2D2EC9CF4D2D52D251AA50D2C92BCDC9D1B13433B63437353034B33035B2B0B434353633898D050024310C1B');
CREATE TABLE baselines (
	generation TEXT NOT NULL, 
	source TEXT NOT NULL, 
	state TEXT NOT NULL, 
	phase TEXT NOT NULL, 
	head BIGINT NOT NULL, 
	records BIGINT NOT NULL, 
	started_at DOUBLE NOT NULL, 
	read_at DOUBLE NOT NULL, 
	files JSON NOT NULL, progress JSON, 
	CONSTRAINT baselines_pkey PRIMARY KEY (generation)
);
INSERT INTO "baselines" VALUES('gen_166435835e9763bf','main','active','reconciling',1,1,1800000000.25,0.0,'{"products": 1, "stores": 0, "inventory": 0}','null');
INSERT INTO "baselines" VALUES('gen_715fd5d198d001b0','customers','active','reconciling',1,1,1800000000.25,0.0,'{}','null');
CREATE TABLE interests (
	field TEXT NOT NULL, 
	value TEXT NOT NULL, 
	source TEXT NOT NULL, 
	type TEXT NOT NULL, 
	subscription_id TEXT NOT NULL, 
	CONSTRAINT interests_pkey PRIMARY KEY (field, value, source, type, subscription_id)
)
 WITHOUT ROWID

;
CREATE TABLE listed_pages (
	source TEXT NOT NULL, 
	number INTEGER NOT NULL, 
	content BLOB NOT NULL, 
	CONSTRAINT listed_pages_pkey PRIMARY KEY (source, number)
);
CREATE TABLE listed_resources (
	source TEXT NOT NULL, 
	type TEXT NOT NULL, 
	id TEXT NOT NULL, 
	entry TEXT NOT NULL, 
	page INTEGER NOT NULL, 
	changed_at DOUBLE NOT NULL, 
	absent_from BIGINT, 
	absent_at DOUBLE, 
	CONSTRAINT listed_resources_pkey PRIMARY KEY (source, type, id)
);
CREATE TABLE logins (
	id TEXT NOT NULL, 
	ticket BIGINT NOT NULL, 
	stored_ticket BIGINT NOT NULL, 
	claimed_at DOUBLE, 
	tokens TEXT, 
	encrypted TEXT, unnamed_since DOUBLE, 
	CONSTRAINT logins_pkey PRIMARY KEY (id)
);
CREATE TABLE outbox (
	source TEXT NOT NULL, 
	first_seq BIGINT NOT NULL, 
	seq BIGINT NOT NULL, 
	feed_seq BIGINT NOT NULL, 
	type TEXT NOT NULL, 
	id TEXT NOT NULL, 
	"key" TEXT, 
	former_key TEXT, 
	deleted BOOLEAN NOT NULL, 
	changed_at DOUBLE NOT NULL, 
	times TEXT NOT NULL, content BIGINT, key_history TEXT, 
	CONSTRAINT outbox_pkey PRIMARY KEY (source, first_seq)
)
 WITHOUT ROWID

;
INSERT INTO "outbox" VALUES('main',2,2,2,'product','a',NULL,NULL,0,1800000010.25,'{"retrieved_at_min":"2027-01-15T07:50:00.250Z","retrieved_at_max":"2027-01-15T07:59:00.250Z","published_at":"2027-01-15T08:00:00.250Z","source_updated_at":null}',NULL,NULL);
INSERT INTO "outbox" VALUES('main',3,3,3,'product','b',NULL,NULL,0,1800000010.25,'{"retrieved_at_min":"2027-01-15T07:50:00.250Z","retrieved_at_max":"2027-01-15T07:59:00.250Z","published_at":"2027-01-15T08:00:00.250Z","source_updated_at":null}',NULL,NULL);
INSERT INTO "outbox" VALUES('main',4,4,4,'product','c',NULL,NULL,0,1800000010.25,'{"retrieved_at_min":"2027-01-15T07:50:00.250Z","retrieved_at_max":"2027-01-15T07:59:00.250Z","published_at":"2027-01-15T08:00:00.250Z","source_updated_at":null}',NULL,NULL);
CREATE TABLE parked_counts (
	scope TEXT NOT NULL, 
	members BIGINT NOT NULL, 
	delivered BIGINT NOT NULL, 
	CONSTRAINT parked_counts_pkey PRIMARY KEY (scope)
);
CREATE TABLE progress (
	subscription_id TEXT NOT NULL, 
	owner TEXT, 
	fence BIGINT NOT NULL, 
	step BIGINT NOT NULL, 
	failures BIGINT NOT NULL, 
	attempts BIGINT NOT NULL, 
	delivered BIGINT NOT NULL, 
	mode TEXT NOT NULL, 
	positions TEXT NOT NULL, 
	retry_at DOUBLE NOT NULL, 
	test_due BOOLEAN NOT NULL, 
	last_error TEXT, 
	message TEXT, 
	body BLOB, parked_until DOUBLE, 
	CONSTRAINT progress_pkey PRIMARY KEY (subscription_id)
);
INSERT INTO "progress" VALUES('sub','refetch-fcfa546b140dc133',94633558311,3,1,2,1,'active','{"customers":[1,null,1800000000.25,null,true,false,0.0,0.0,0.0,[1,0,0,0,0],null],"main":[1,[4,1800000010.25,2,null],1800000000.25,null,true,false,1800000010.25,1800000010.25,1800000010.2518632,[1,0,0,0,0],null]}',1800000011.20858,0,'answered 503','[["msg_5f997189a6e194e793034a60947b9741","resources.invalidated",1,"main",[1,[4,1800000010.25,3,null],1800000000.25,null,true,false,1800000010.25,1800000010.25,0.0,[1,0,0,0,0],null],false,null]]',X'78017590D16A84301045FF659E77350AB26DA0F427FAD452423423868D1A92897491FDF78EBAB6DD96BE85C9E1CCBD33035D3C828480714CA1C198D961D2CE1A4D68E000647B8CA47BCF4C29CAD35114C7A27A110F52085988ACACC42B638C6B90336C12667B6D079E7F6941BECDFB2E1F46931AE26F6B18ADF971C60BC82139C72A74B8EC96AD76116F091677400A1627344A93EA597F9FE8242BC1A1F644F7B4FEF84B3FFEA07DAA9D8DDDEAFE45AE4DBFBD5B4395FC7A218EB2E5BE5EDF0FC00A8ADC14F6863C0BD82235DD7FFD57BC06065370BCB923F251E6F98067B221233E7E3E15F94D189F6F0F654D7CAA6159DAF28D3BA5A31ADB3DCA273D64955A',NULL);
CREATE TABLE refetch_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT refetch_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "refetch_version" VALUES('0008');
CREATE TABLE relations (
	source TEXT NOT NULL, 
	type TEXT NOT NULL, 
	id TEXT NOT NULL, 
	named TEXT NOT NULL, 
	listed TEXT, 
	CONSTRAINT relations_pkey PRIMARY KEY (source, type, id)
);
CREATE TABLE replicas (
	id TEXT NOT NULL, 
	seen_at DOUBLE NOT NULL, 
	identities JSON NOT NULL, audiences JSON DEFAULT '{}' NOT NULL, shortages JSON, 
	CONSTRAINT replicas_pkey PRIMARY KEY (id)
);
CREATE TABLE seen (
	source TEXT NOT NULL, 
	identity TEXT NOT NULL, 
	time BIGINT, 
	digest TEXT NOT NULL, 
	future BOOLEAN NOT NULL, 
	round BIGINT NOT NULL, 
	CONSTRAINT seen_pkey PRIMARY KEY (source, identity)
)
 WITHOUT ROWID

;
INSERT INTO "seen" VALUES('customers','8:customer:x',1800000000250000000,'85c745b466aec424cb91c695',0,0);
INSERT INTO "seen" VALUES('main','71f383c2-094c-4ac6-829f-6fbed82c07cf',NULL,'',0,0);
INSERT INTO "seen" VALUES('main','71f383c2-094c-4ac6-829f-6fbed82c07d0',NULL,'',0,0);
INSERT INTO "seen" VALUES('main','71f383c2-094c-4ac6-829f-6fbed82c07d1',NULL,'',0,0);
CREATE TABLE sources (
	name TEXT NOT NULL, 
	owner TEXT, 
	fence BIGINT NOT NULL, 
	identity TEXT NOT NULL, 
	configured BOOLEAN NOT NULL, 
	round_used BOOLEAN NOT NULL, 
	baseline_requested BOOLEAN NOT NULL, 
	presentation JSON NOT NULL, 
	feed JSON NOT NULL, 
	head BIGINT NOT NULL, 
	ready_seq BIGINT NOT NULL, 
	fresh_seq BIGINT NOT NULL, 
	prior_seq BIGINT NOT NULL, 
	gap_seq BIGINT NOT NULL, 
	pruned_seq BIGINT NOT NULL, 
	baseline_seq BIGINT NOT NULL, 
	started_seq BIGINT NOT NULL, 
	gap_streak BIGINT NOT NULL, 
	round BIGINT NOT NULL, 
	events BIGINT NOT NULL, 
	poll_requests BIGINT NOT NULL, 
	floor BIGINT, 
	drift BIGINT, 
	changed_at DOUBLE NOT NULL, 
	pruned_at DOUBLE NOT NULL, 
	gap_at DOUBLE NOT NULL, 
	baseline_at DOUBLE NOT NULL, 
	held_since DOUBLE, 
	fresh_as_of DOUBLE, 
	prior_fresh_as_of DOUBLE, 
	recovery_at DOUBLE, 
	gap_reason TEXT, 
	held_gap TEXT, 
	last_error TEXT, 
	recovery_reason TEXT, 
	baseline TEXT, 
	baseline_error TEXT, fresh_interval DOUBLE DEFAULT '0' NOT NULL, login TEXT, requests BIGINT DEFAULT '0' NOT NULL, waited DOUBLE DEFAULT '0' NOT NULL, waiting_until DOUBLE, ignored JSON DEFAULT '[]' NOT NULL, baseline_pause DOUBLE DEFAULT '300' NOT NULL, baseline_refused BIGINT, polls_answered BIGINT DEFAULT '0' NOT NULL, version BIGINT DEFAULT '0' NOT NULL, notes JSON DEFAULT '[]' NOT NULL, missed_edits JSON, total BIGINT, total_fell_at DOUBLE, total_error TEXT, total_debt DOUBLE DEFAULT '0' NOT NULL, 
	CONSTRAINT sources_pkey PRIMARY KEY (name)
);
INSERT INTO "sources" VALUES('customers','refetch-fcfa546b140dc133',749821647356,'fdf1cc301b6bc460f1514fbe',1,0,0,'{"refetch_url": {}, "refetch_batch": 25, "lists": {}, "resource_types": ["customer"], "types_are_fixed": true}','{"version": 1, "phase": "following", "covered": {"at": 1800000010.25, "stated": 1800000010250000000, "proven": 1800000010250000000}, "overlap_since": 1799999710249000000, "news_since": 1800000000251000000, "news": null, "overlap": null, "budget": {"saved_requests": 0.02499999999999991, "last_cost": 1}, "observed": {"ids_found": true, "working_time_path": "updatedAt || deletedAt", "filter_checked": true, "time_step": 1000000, "newest_time": 1800000000250000000, "newest_seen_at": 1800000000.25, "past_end_refusal": null, "ignored_fields": [], "quirks": {"noted_from_at": 1800000000.25, "filter_step": 1, "longest_page": 1, "hides_records": false, "uncapped_page_size": 0, "shuffles_ties": false}}}',1,1,1,0,1,0,1,0,1,2,0,0,1799999710249000000,NULL,0.0,0.0,1800000000.25,1800000000.25,NULL,1800000010.25,NULL,NULL,'source_started',NULL,NULL,NULL,'gen_715fd5d198d001b0',NULL,5.0,'b50779b3',6,0.0,NULL,'[]',300.0,NULL,0,5867918638371097302,'[]',NULL,NULL,NULL,NULL,0.0);
INSERT INTO "sources" VALUES('main','refetch-fcfa546b140dc133',749821647356,'fd970dfdc63577e6c5ac4001',1,0,0,'{"refetch_url": {"product": "https://nektir.test/v1/products?product_ids={ids}", "inventory": "https://nektir.test/v1/inventory?product_ids={ids}", "store": "https://nektir.test/v1/stores?store_ids={ids}"}, "refetch_batch": 25, "lists": {"inventory": ["store", "nearby", "family", "comparison"]}, "resource_types": ["inventory", "product", "store"], "types_are_fixed": false}','{"owed": null, "named": true, "checkpoint": "WzAsIDRd.1e307298fee78592526e6f6f", "cursor": null, "opened_at": null, "reached": null, "read_at": null, "page_size": null}',4,4,4,1,1,0,1,0,1,1,3,0,NULL,NULL,1800000010.25,0.0,1800000000.25,1800000000.25,NULL,1800000010.25,1800000000.25,NULL,'source_started',NULL,NULL,NULL,'gen_166435835e9763bf',NULL,5.0,'a905db9b',7,0.0,NULL,'[]',86400.0,NULL,0,1935206028150716982,'[]',NULL,NULL,NULL,NULL,0.0);
CREATE TABLE subscriptions (
	id TEXT NOT NULL, 
	declared BOOLEAN NOT NULL, 
	created_at DOUBLE NOT NULL, 
	previous_secret_until DOUBLE NOT NULL, 
	secret TEXT NOT NULL, 
	previous_secret TEXT, 
	token_hash TEXT, 
	sources TEXT, 
	spec JSON NOT NULL, encrypted TEXT, paused_itself BOOLEAN DEFAULT 0 NOT NULL, coalesce_seconds DOUBLE DEFAULT '0' NOT NULL, widenings BIGINT DEFAULT '0' NOT NULL, streamed BOOLEAN DEFAULT 0 NOT NULL, 
	CONSTRAINT subscriptions_pkey PRIMARY KEY (id)
);
INSERT INTO "subscriptions" VALUES('sub',0,1800000000.25,0.0,'whsec_c2VjcmV0LWZvci10ZXN0cy0wMTIzNDU2Nzg5YWJjZGVm',NULL,'cc628086246fd06f248c2e938d086060f3d8ec1fb7940759fe3fed88944e8846',NULL,'{"url": "http://127.0.0.1:33029/hook", "resource_types": ["product", "customer"], "max_batch": 1, "headers": {"X-Key": "value"}}',NULL,0,0.0,0,0);
CREATE TABLE webhook_ids (
	source TEXT NOT NULL, 
	id TEXT NOT NULL, 
	at DOUBLE NOT NULL, 
	CONSTRAINT webhook_ids_pkey PRIMARY KEY (source, id)
);
CREATE INDEX attempts_at ON attempts (at);
CREATE UNIQUE INDEX outbox_resource ON outbox (source, type, id);
CREATE INDEX outbox_seq ON outbox (source, seq);
CREATE UNIQUE INDEX subscriptions_token ON subscriptions (token_hash);
CREATE INDEX webhook_ids_at ON webhook_ids (at);
CREATE INDEX progress_parked ON progress (parked_until);
CREATE INDEX subscriptions_declared ON subscriptions (declared);
CREATE INDEX interests_subscription ON interests (subscription_id);
CREATE INDEX listed_resources_page ON listed_resources (source, page, type, id);
COMMIT;
