-- A key table of format 1 on MySQL and MariaDB. Never edit it: a new format gets a new file.
CREATE TABLE `txbound_keys` (
  `name` varbinary(255) NOT NULL,
  `idempotency_key` varbinary(2048) NOT NULL,
  `token` binary(16) NOT NULL,
  `result` longblob NOT NULL,
  `created_at` datetime(6) NOT NULL,
  `repeats` bigint NOT NULL DEFAULT '0',
  PRIMARY KEY (`name`,`idempotency_key`),
  KEY `txbound_keys_created_at` (`created_at`)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC;

INSERT INTO `txbound_keys` VALUES
  ('checkout', 'order-1', 0x000102030405060708090A0B0C0D0E0F, '{"id":9007199254740993,"placed":"2020-01-02T03:04:05Z","lines":["tea"]}', '2020-01-02 03:04:05.123456', 0),
  ('checkout', 'Order-1 ', 0x101112131415161718191A1B1C1D1E1F, '42', '2020-01-03 00:00:00.000000', 3),
  ('refund', 'order-1', 0x202122232425262728292A2B2C2D2E2F, 'null', '2020-01-04 00:00:00.000000', 0),
  (0x636166C3A9, 0x00FF, 0xF0F1F2F3F4F5F6F7F8F9FAFBFCFDFEFF, 0x22C3A922, '2020-01-05 00:00:00.000000', 0);
