package testsupport

import (
	"context"
	"fmt"
	"time"
)

type group struct{}

const groupState = "SELECT member_state FROM performance_schema.replication_group_members WHERE member_id = @@server_uuid"

func (group) form(ctx context.Context, c *Cluster, opts Options) error {
	for id := range 3 {
		node, err := c.add(ctx, MySQL84, map[string]string{
			"server_id":                fmt.Sprint(id + 1),
			"log_bin":                  "binlog",
			"gtid_mode":                "ON",
			"enforce_gtid_consistency": "ON",
			"report_host":              "127.0.0.1",
			"performance_schema":       "ON",
			"plugin_load_add":          "group_replication.so",

			"group_replication_start_on_boot": "OFF",
			// The plugin's own stack would listen on every interface. This one uses the server's port.
			"group_replication_communication_stack":  "MYSQL",
			"group_replication_ssl_mode":             "REQUIRED",
			"group_replication_recovery_use_ssl":     "ON",
			"group_replication_member_expel_timeout": "0",
		}, opts)
		if err != nil {
			return err
		}
		if id == 0 {
			err = node.exec(ctx, "SET GLOBAL group_replication_bootstrap_group = ON")
		}
		if err == nil {
			err = joinGroup(ctx, node, c.all[0])
		}
		if err != nil {
			return node.daemon.failure("mysqld", err)
		}
	}
	return nil
}

func joinGroup(ctx context.Context, node, first *Server) error {
	if err := node.exec(ctx,
		"RESET BINARY LOGS AND GTIDS", // Each node made its own account, which the group must not see as a difference.
		"SET GLOBAL group_replication_group_name = '74786200-0000-4000-8000-000000000001'",
		"SET GLOBAL group_replication_local_address = '"+node.Addr()+"'",
		"SET GLOBAL group_replication_group_seeds = '"+first.Addr()+"'",
		"START GROUP_REPLICATION USER = 'root', PASSWORD = '"+node.endpoint.password+"'",
		"SET GLOBAL group_replication_bootstrap_group = OFF",
	); err != nil {
		return err
	}
	return node.awaitValue(ctx, groupState, "ONLINE")
}

func (group) switchOver(ctx context.Context, _, to *Server) error {
	return to.exec(ctx, "SET @me = @@server_uuid; SELECT group_replication_set_as_primary(@me)")
}

func (group) elect(ctx context.Context, survivors []*Server) (primary *Server, err error) {
	err = poll(ctx, 20*time.Millisecond, func(ctx context.Context) (bool, error) {
		for _, primary = range survivors {
			if readOnly, err := primary.value(ctx, "SELECT @@read_only"); err != nil || readOnly == "0" {
				return true, err
			}
		}
		return false, nil
	})
	return primary, err
}
