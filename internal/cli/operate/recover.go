package operate

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/wagglemq/waggle/cluster"
	"github.com/wagglemq/waggle/store"
	"github.com/wagglemq/waggle/store/pebbledb"
)

func clusterRecover() *cobra.Command {
	var data string
	cmd := &cobra.Command{
		Use:   "recover SURVIVOR_DIR... --data DIR",
		Short: "Rebuild a broker from the surviving nodes, after a majority is lost for good",
		Long: `Rebuild a broker from the surviving nodes, after a majority is lost for good.

Stop the survivors, and bring their data directories to one machine. The most
complete copy of each shard goes into a new directory, and the command says what
may be missing. Start a broker on that directory, alone or as the first node of
a new cluster whose other nodes start empty. Never start the old nodes again.`,
		Example: "  waggle cluster recover /var/lib/waggle --data /var/lib/waggle-recovered",
		Args:    cobra.MinimumNArgs(1),
	}
	cmd.Flags().StringVar(&data, "data", "", "the new, empty data `DIR`")
	_ = cmd.MarkFlagRequired("data")
	cmd.RunE = func(cmd *cobra.Command, dirs []string) error {
		salvage, err := recoverInto(data, dirs)
		if err == nil {
			printSalvage(cmd.OutOrStdout(), salvage, data)
		}
		return err
	}
	return cmd
}

func recoverInto(data string, dirs []string) (salvage *cluster.Salvage, err error) {
	var survivors []store.Disk
	for _, dir := range dirs {
		if !pebbledb.Exists(dir) {
			return nil, fmt.Errorf("%s is not a data directory; give the --data of each surviving node", dir)
		}
		db, openErr := pebbledb.Open(pebbledb.Options{Dir: dir})
		if openErr != nil {
			return nil, openErr
		}
		defer func() { err = errors.Join(err, db.Close()) }()
		survivors = append(survivors, db)
	}
	err = pebbledb.Fill(pebbledb.Options{Dir: data}, func(db *pebbledb.DB) (err error) {
		if salvage, err = cluster.Recover(survivors, db); err != nil {
			return err
		}
		return db.SetShards(salvage.Shard, salvage.Others)
	})
	return salvage, err
}

func printSalvage(out io.Writer, salvage *cluster.Salvage, data string) {
	for i, f := range salvage.Findings {
		shard := "Shard of " + f.Node
		if i > 0 && f.Node == salvage.Findings[i-1].Node {
			shard = "Another shard of " + f.Node // it took over from a node that left
		}
		switch {
		case f.Survivors == 0:
			fmt.Fprintf(out, "%s: LOST. No copy survives, so the messages sent through that node and not yet consumed are gone.\n", shard)
		case f.Whole():
			fmt.Fprintf(out, "%s: whole, from %d of %d copies.\n", shard, f.Survivors, f.Voters)
		default:
			fmt.Fprintf(out, "%s: from %d of %d copies. Its last confirmed sends may be missing, "+
				"and messages that were acknowledged last may come again.\n", shard, f.Survivors, f.Voters)
		}
	}
	if !salvage.Catalog.Whole() {
		fmt.Fprintln(out, "The last changes to destinations, subscriptions, policies and users may be missing.")
	}
	fmt.Fprintf(out, "\nStart it, alone or with --cluster and --expect:\n  waggle serve --data %s\n", data)
}
